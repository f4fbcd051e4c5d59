"""The container runtime of this node: Apptainer, or Singularity, which takes the same flags."""

import errno
import os
import re
from collections.abc import Mapping, Sequence

from pilotage.ce.errors import LaunchError
from pilotage.ce.processes import tree
from pilotage.ce.processes.job_processes import JobProcesses, OnExit
from pilotage.ce.processes.spawn import find_on_own_path
from pilotage.core.results import Fault
from pilotage.core.text import printable

# These decide which programs and libraries the runtime itself uses, so they are never the submitter's.
_PILOTS_VARIABLES = (b"PATH", b"LD_LIBRARY_PATH", b"LD_PRELOAD")
_PREFIXES = (b"APPTAINER", b"SINGULARITY")
_CONFIGURES_RUNTIME = re.compile(rb"(?:APPTAINER|SINGULARITY)(?:ENV)?_")
# These would override our flags, move or change a fetched image, or put two containers in one instance.
_OURS_TO_DECIDE = frozenset(
    b"%s_%s" % (prefix, name)
    for prefix in _PREFIXES
    for name in b"""CWD TARGET_CWD PWD TARGET_PWD SHARENS
    PULLDIR PULLFOLDER PULL_NAME PULL_ARCH PULL_ARCH_VARIANT SANDBOX""".split()
)
_BIND_LISTS = [b"%s_%s" % (prefix, name) for prefix in _PREFIXES for name in (b"BIND", b"BINDPATH", b"MOUNT")]
_OWN_PROCESS = re.compile(
    rb"(?:Apptainer|Singularity) runtime parent"
    rb"|(?:[^\0]*/)?(?:apptainer|singularity|appinit|sinit|squashfuse\w*|fuse-overlayfs|fuse2fs|gocryptfs)\0"
)


def find_runtime() -> bytes | None:
    return find_on_own_path(b"apptainer") or find_on_own_path(b"singularity")


def require_runtime() -> bytes:
    if runtime := find_runtime():
        return runtime
    raise LaunchError("neither apptainer nor singularity is on the pilot's PATH", Fault.RUNTIME)


def _runtime_variables(folder: bytes) -> dict[bytes, bytes]:
    """The runtime unpacks everything in `folder`, so that it is removed with the job."""
    pilots = {name: os.environb.get(name, b"") for name in _PILOTS_VARIABLES}
    return {**pilots, b"TMPDIR": folder, b"APPTAINER_TMPDIR": folder, b"SINGULARITY_TMPDIR": folder}


def runtime_environment(inherited: Mapping[bytes, bytes], folder: bytes) -> dict[bytes, bytes]:
    pilots = {name: value for name, value in os.environb.items() if _CONFIGURES_RUNTIME.match(name)}
    env = {**pilots, **inherited, **_binds_of_a_contained_submitter(inherited), **_runtime_variables(folder)}
    return {
        name: value
        for name, value in env.items()
        if name not in _OURS_TO_DECIDE and (value or name not in _PILOTS_VARIABLES)
    }


def words_that_prepare(inherited: Mapping[bytes, bytes], folder: bytes) -> list[bytes]:
    """An `env` command that gives the runtime after it the same settings, from any environment.

    Other variables stay out of it, since they may hold a registry's password.
    """
    env = runtime_environment(inherited, folder)
    variables = _runtime_variables(folder) | {name: env[name] for name in _BIND_LISTS if name in env}
    unset = [b"--unset=" + name for name in sorted(_OURS_TO_DECIDE)]
    return [b"/usr/bin/env", *unset, *(b"%s=%s" % item for item in variables.items())]


def _binds_of_a_contained_submitter(env: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """In a container, the runtime lists its mount points for nested ones. A node has only some of them."""
    lists = [prefix + b"_BIND" for prefix in _PREFIXES if prefix + b"_CONTAINER" in env]
    return {
        name: b",".join(bind for bind in env[name].split(b",") if os.path.exists(bind.partition(b":")[0]))
        for name in lists
        if name in env
    }


def spawn(
    processes: JobProcesses,
    words: Sequence[bytes],
    env: Mapping[bytes, bytes],
    descriptors: Mapping[int, int],
    on_exit: OnExit,
) -> int:
    try:
        return processes.spawn(words[0], words, env, descriptors, on_exit)
    except LaunchError as error:
        # Too long a command line or environment is the only one of these errors that a job can cause.
        if isinstance(error.__cause__, OSError) and error.__cause__.errno != errno.E2BIG:
            error.fault = error.fault or Fault.RUNTIME
        raise


def is_runtime_process(pid: int) -> bool:
    return _OWN_PROCESS.match(tree.read_proc(pid, "cmdline")) is not None


def complaint(log: bytes, private_folder: bytes) -> str:
    """The gist of what a failing runtime printed, less what differs from one attempt to the next."""
    text = re.sub(rb"\x1b\[[0-9;]*m", b"", log[-16384:])
    text = re.sub(re.escape(private_folder) + rb"[^\s:'\"]*", b"...", text)
    text = re.sub(rb"/proc/self/fd/[0-9]+|/dev/loop[0-9]+|(?<=\(U=)[0-9]+,P=[0-9]+", b"...", text)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    errors = [line.partition(b":")[2].strip() for line in lines if re.match(rb"(FATAL|ERROR|Error) *:", line)]
    return printable((errors or lines or [b""])[-1], 300)
