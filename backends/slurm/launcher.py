"""The steps that run one pilot on each node of an allocation."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from pilotage.backends.commands import start_step
from pilotage.backends.interface import BackendError, LaunchedStep, Launcher
from pilotage.backends.slurm.allocation import HET_GROUP, JobLayout, threads_per_core
from pilotage.backends.slurm.environment import describes_step
from pilotage.backends.slurm.queries import gpus_by_node, run_command, step_has_ended, steps_by_name

_GPU_VARIABLES = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_GPUS")
_OPTIONS = (
    # All that the job holds on each node, without keeping a restarted pilot or a job's own srun waiting.
    "--overlap",
    "--whole",
    "--mem=0",
    "--cpu-bind=none",
    # Pilots are independent: neither a dead one nor a failed node ends the others.
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--no-kill",
    "--mpi=none",
    "--export=ALL",
    "--input=none",
    "--quiet",  # Errors are still printed.
)
# Slurm kills what a task leaves behind, and so would stop the clean-up after a killed pilot. This task lasts
# until the pilot's last process has closed its stdout. Slurm signals each of them itself.
_SIGNALS = "TERM INT HUP QUIT USR1 USR2"
_TASK = f"set -o pipefail; trap : {_SIGNALS}; %s | (trap '' {_SIGNALS}; exec cat)"


class SrunLauncher(Launcher):
    remote_program = "srun"

    def __init__(self, layout: JobLayout, environ: Mapping[str, str]) -> None:
        self.has_gpus = any(map(environ.get, _GPU_VARIABLES))
        self.nodes = {}
        self._places: dict[str, tuple[SrunCommands, str]] = {}
        """The component of each of `nodes`, and Slurm's name for the node."""
        for component in layout.components:
            commands = SrunCommands(component, environ)
            for node, cpus in zip(component.nodes, component.cpus, strict=True):
                name = layout.pilot_name(node, component.het_group)
                self.nodes[name], self._places[name] = cpus, (commands, node)

    def groups(self, nodes: Sequence[str]) -> list[tuple[str, ...]]:
        names: dict[SrunCommands, dict[str, str]] = {}
        for name in nodes:
            commands, node = self._places[name]
            names.setdefault(commands, {})[node] = name
        return [
            tuple(name_of[node] for node in group)
            for commands, name_of in names.items()
            for group in commands.groups(list(name_of))
        ]

    def start(self, nodes: Sequence[str], argv: Sequence[str], name: str, piped: bool) -> LaunchedStep:
        command, environ = self._places[nodes[0]][0].command(self._slurm_names(nodes), argv, name)
        return start_step(name, nodes, command, environ, piped)

    def terminate(self, steps: Sequence[LaunchedStep]) -> list[LaunchedStep]:
        reached: set[str] = set()
        for job_id in set(map(self._job_id, steps)):
            with suppress(BackendError):
                numbers = steps_by_name(job_id)
                names = numbers.keys() & {step.name for step in steps}
                reached |= {name for name in names if signal_step(job_id, numbers[name], "TERM")}
        return [step for step in steps if step.name not in reached]

    def has_ended(self, step: LaunchedStep) -> bool:
        return step_has_ended(self._job_id(step), step.name, self._slurm_names(step.nodes))

    def _job_id(self, step: LaunchedStep) -> str:
        return self._places[step.nodes[0]][0].component.job_id

    def _slurm_names(self, nodes: Sequence[str]) -> list[str]:
        return [self._places[name][1] for name in nodes]


class SrunCommands:
    """Writes the srun commands for one component of a job."""

    def __init__(self, component: JobLayout, environ: Mapping[str, str]) -> None:
        self.component, self._environ = component, environ

    @cached_property
    def _gpus(self) -> dict[str, int]:
        """Left to itself a step gets one GPU under --gpus-per-task, and none that --exclusive brings."""
        try:
            return gpus_by_node(self.component.job_id)
        except BackendError:
            return {}

    def groups(self, nodes: Sequence[str]) -> list[tuple[str, ...]]:
        """Those of `nodes` that can share a step: all, unless they hold different numbers of GPUs."""
        alike: dict[int, list[str]] = {}
        for node in nodes:
            alike.setdefault(self._gpus.get(node, 0), []).append(node)
        groups: list[tuple[str, ...]] = []
        for group in alike.values():
            groups += [(node,) for node in group] if self._is_refused(group) else [tuple(group)]
        return groups

    def command(
        self, nodes: Sequence[str], argv: Sequence[str], name: str
    ) -> tuple[list[str], dict[str, str]]:
        """The srun command, and its environment, that runs `argv` once on each node of one of the groups."""
        het_group = self.component.het_group
        environ = {key: value for key, value in self._environ.items() if not describes_step(key)}
        # Else one job that runs out of memory could end every pilot. Slurm has no such option before 24.11.
        environ["SLURM_OOM_KILL_STEP"] = "0"
        command = [
            *("srun", f"--jobid={self._environ['SLURM_JOB_ID']}", f"--job-name={name}"),
            *(f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", *_OPTIONS, *self._gpu_options(nodes)),
        ]
        if het_group is not None:
            command.append(f"--het-group={het_group}")
            environ[HET_GROUP] = str(het_group)
        if set(nodes) != set(self.component.nodes):
            command.append(f"--nodelist={','.join(nodes)}")
        if threads := threads_per_core(self._environ, het_group):
            command.append(f"--threads-per-core={threads}")
        # As one word, since srun would begin a second step at an argument ":".
        return [*command, "/bin/bash", "-pc", _TASK % shlex.join(argv)], environ

    def _gpu_options(self, nodes: Sequence[str]) -> list[str]:
        if not any(self._gpus.values()):
            return []
        count, option = self._gpus.get(nodes[0], 0), "--gres=gpu:"
        if self._is_refused(nodes):  # A total is accepted, if the job's first node could meet it too.
            count, option = min(count, self._gpus.get(self.component.nodes[0], 0)), "--gpus="
        return [f"{option}{count}" if count else "--gres=none"]

    def _is_refused(self, nodes: Sequence[str]) -> bool:
        """Before 23.02, Slurm refuses GPUs per node unless the step outnumbers the nodes that have fewer."""
        count = self._gpus.get(nodes[0], 0)
        return len(nodes) <= sum(other < count for other in self._gpus.values()) and self._is_before_23

    @cached_property
    def _is_before_23(self) -> bool:
        try:
            version = re.search(r"([0-9]+)\.[0-9]+", run_command("srun", "--version"))
        except BackendError:
            return False
        return version is not None and int(version[1]) < 23


def signal_step(job_id: str, step_id: str, signal_name: str) -> bool:
    """Signal the tasks of a step, if any are left. False if Slurm could not be asked.

    A signal to srun itself would not do: srun answers SIGTERM by killing its tasks outright.
    """
    try:
        run_command("scancel", f"--signal={signal_name}", f"{job_id}.{step_id}")
    except BackendError as error:
        # Once any node's task has ended, scancel says that there is no such job, yet signals the rest.
        return "Invalid job id" in str(error)
    return True
