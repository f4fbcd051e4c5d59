"""A pod: init containers in turn, then the main ones together, with sidecars beside them."""

import os
import re
import signal
import socket
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers import shell
from pilotage.ce.drivers.container import sif
from pilotage.ce.drivers.container.images import with_images
from pilotage.ce.drivers.container.launch import GPU_FLAGS, ContainerPlan, ContainerRun, job_variables
from pilotage.ce.drivers.pod.volumes import PodVolumes
from pilotage.ce.messages import Containers
from pilotage.ce.scratch import shared_memory
from pilotage.ce.verdict import Exit
from pilotage.core.bash.quoting import quoted
from pilotage.core.model.pod import Container, Pod
from pilotage.core.results import ContainerStatus

# As in Kubernetes, a container sees none of the submitter's files.
_ISOLATION = (b"--no-home", b"--no-mount=tmp,cwd,hostfs")
_HOST_PATHS = (b"PWD", b"TMPDIR")
# A setup does not pass on the shell's own variables, nor those that name the node's programs and libraries.
_NOT_PASSED = frozenset(b"_ PWD OLDPWD SHLVL PATH LD_LIBRARY_PATH LD_PRELOAD".split())
_REFERENCE = re.compile(rb"\$\$|\$\(([^)]*)\)")


class PodRun:
    """Starts a pod's containers in their order, and concludes the attempt from their exits."""

    def __init__(self, attempt: Attempt, pod: Pod) -> None:
        self._attempt = attempt
        self._pod = pod
        self._waiting = deque(pod.init_containers)
        self._main_exits: dict[str, Exit] = {}
        self._images: dict[bytes, bytes] = {}
        self._exported: dict[bytes, bytes] = {}
        self._statuses = dict.fromkeys(pod.container_names(), ContainerStatus())
        attempt.containers = self._statuses
        attempt.mem_limit = pod.mem_limit and max(pod.mem_limit, attempt.job.mem)
        if pod.grace is not None:
            attempt.grace = pod.grace
        private = attempt.scratch.private_folder()
        wants_nodes = any(b"/dev/shm" in bind for bind in attempt.job.binds)
        memory = None if wants_nodes else shared_memory.make_folder(private)
        self._volumes = PodVolumes(pod, private + b"/pod", memory)

    def launch(self) -> None:
        with_images(self._attempt, [container.image for container in self._pod.all_containers], self._begin)

    def _begin(self, images: dict[bytes, bytes]) -> None:
        self._images = images
        if self._attempt.job.setup is None:
            self._start_next()
        else:
            self._run_setup()

    def _run_setup(self) -> None:
        """The setup line runs on the node first, and the containers get the variables that it exports."""
        attempt = self._attempt
        path = attempt.scratch.write_private(b"variables", b"")

        def ended(exit: Exit) -> None:
            attempt.payloads.remove(pid)
            with open(path, "rb") as file:
                entries = [entry.partition(b"=") for entry in file.read().split(b"\0")[:-1]]
            if exit.code or not entries:  # With none, it has called `exit` or `exec`.
                part = "its setup" if exit.code else "its setup left the shell"
                attempt.conclude(Exit(exit.code or 1, exit.signal, part))
            else:
                changed = ((name, value) for name, _, value in entries if attempt.env.get(name) != value)
                self._exported = {name: value for name, value in changed if name not in _NOT_PASSED}
                self._start_next()

        script = shell.after_setup(attempt.job.setup, b"exec /usr/bin/env -0 >|" + quoted(path))
        words = shell.bash_words(script, attempt.job.pipefail, attempt.scratch)
        attempt.payloads.append(pid := attempt.spawn(shell.find_bash(), words, attempt.env, ended))
        attempt.mark_started()

    def _start_next(self) -> None:
        if not self._attempt.is_over:
            for container in [self._waiting.popleft()] if self._waiting else self._pod.containers:
                self._start(container)

    def _start(self, container: Container) -> None:
        run: ContainerRun = ContainerRun(
            self._attempt,
            self._plan(container),
            lambda: self._started(container, run),
            lambda exit: self._exited(container, run, exit),
        )
        run.start()

    def _started(self, container: Container, run: ContainerRun) -> None:
        if container is self._pod.containers[0]:
            self._attempt.enter = run.entering_words()
        self._attempt.mark_started()
        self._record(container, ContainerStatus(started_at=time.time()))
        if container.sidecar:
            self._start_next()
        else:
            self._attempt.payloads.append(run.pid)

    def _exited(self, container: Container, run: ContainerRun, exit: Exit) -> None:
        attempt = self._attempt
        status = self._statuses[container.name]
        self._record(container, replace(status, exit_code=exit.code, ended_at=time.time()))
        if not attempt.is_over:
            with suppress(ProcessLookupError):  # What a container left running ends with it.
                os.killpg(run.pid, signal.SIGKILL)
        if container.sidecar:
            return
        attempt.payloads.remove(run.pid)
        if container in self._pod.containers:
            self._main_exits[container.name] = replace(exit, part=f"container {container.name}")
            if len(self._main_exits) == len(self._pod.containers):
                exits = [self._main_exits[each.name] for each in self._pod.containers]
                attempt.conclude(max(exits, key=lambda each: each.code))
        elif exit.code:
            attempt.conclude(replace(exit, part=f"init container {container.name}"))
        else:
            self._start_next()

    def _record(self, container: Container, status: ContainerStatus) -> None:
        self._statuses[container.name] = status
        self._attempt.worker.tell(Containers(self._statuses))

    def _plan(self, container: Container) -> ContainerPlan:
        attempt = self._attempt
        variables = _variables(container, attempt.env)
        env = {name: value for name, value in job_variables(attempt).items() if name not in _HOST_PATHS}
        shared = [attempt.scratch.path, *(attempt.own_env[name] for name in attempt.job.files)]
        return ContainerPlan(
            self._images[container.image],
            tuple(expand(word, variables) for word in container.command + container.args),
            container.working_dir or sif.working_dir(self._images[container.image]),
            inherited={name: value for name, value in attempt.env.items() if _is_for_the_runtime(name)}
            | self._exported,
            env=env | variables,
            binds=self._volumes.binds(container, shared, attempt.job.binds),
            flags=(
                *_ISOLATION,
                *[b"--writable-tmpfs"] * (not container.read_only_root),
                *GPU_FLAGS[attempt.job.gpu_kind],
            ),
            name=container.name,
            program_name=container.command[0] if container.command else b"its entry point",
            uses_entry_point=not container.command,
            may_make_cwd=True,
        )


def _is_for_the_runtime(name: bytes) -> bool:
    return name in (b"HOME", b"USER", b"XDG_RUNTIME_DIR") or name.startswith((b"APPTAINER_", b"SINGULARITY_"))


def _variables(container: Container, job_env: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    variables: dict[bytes, bytes] = {}
    for variable in container.env:
        if variable.source == "node":
            variables[variable.name] = job_env.get(b"SLURMD_NODENAME") or os.fsencode(os.uname().nodename)
        elif variable.source == "address":
            variables[variable.name] = _node_address()
        elif variable.source == "text":
            variables[variable.name] = expand(variable.value, variables)
        else:
            variables[variable.name] = variable.value
    return variables


def _node_address() -> bytes:
    try:
        return socket.gethostbyname(os.uname().nodename).encode()
    except OSError:
        return b"127.0.0.1"


def expand(text: bytes, variables: Mapping[bytes, bytes]) -> bytes:
    """Kubernetes' rule: `$(NAME)` is replaced once if NAME is known and else kept, and `$$` is `$`."""
    return _REFERENCE.sub(lambda found: b"$" if found[1] is None else variables.get(found[1], found[0]), text)
