"""One job, as the pool is given it."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pilotage.core.footprint.subject import FootprintSpec
from pilotage.core.model.pod import Pod

Key = int | tuple[int, int]
"""A job's ID, or the ID and the member's number for a member of a gang."""

Variables = Mapping[bytes, bytes] | Mapping[str, str]


class Job(Struct, frozen=True, array_like=True, gc=False):
    """A command, with the resources, folder, variables and limits that it runs with."""

    id: int
    command: Sequence[str | bytes] | str | bytes
    """An argv, looked up on the job's PATH, or a bash line. Empty and with no pod, it idles until ended."""
    cpus: float = 1
    attempt: int = 1
    member: int | None = None
    batch: int = 0
    cwd: str | bytes | os.PathLike[str] | None = None
    """None is the caller's folder."""
    base_env: Mapping[bytes, bytes] | None = None
    """None is the caller's environment. Sent once for each worker, so never change it in place."""
    env: Variables = {}
    """Laid over `base_env`."""
    setup: bytes | None = None
    """A bash line that runs first, in the same shell. If it fails, so does the job."""
    pipefail: bool | None = None
    """Bash's option. None leaves it off, and fails the job at its end if a pipeline hid a failure."""
    stdout: bytes | None = None
    """None is the pool's sink. Otherwise a path, from `cwd`."""
    stderr: bytes | None = None
    time_limit: float | None = None
    deadline: float | None = None
    """When the pilot ends, in epoch seconds. The job is told, and not ended for it."""
    launch_timeout: float = 120
    mem: int = 0
    """Bytes, for all its processes together. 0 is no limit."""
    cpu_set: tuple[int, ...] = ()
    gpu_kind: Literal["nvidia", "amd", "intel"] | None = None
    image: bytes | None = None
    binds: tuple[bytes, ...] = ()
    pod: Pod | None = None
    ready: bytes | None = None
    """A bash line, repeated after the start until it succeeds."""
    ready_timeout: float = 300
    files: Mapping[bytes, bytes] = {}
    """Contents by variable name. Each variable is set to the path of a private file."""
    grace: float | None = None
    """In place of the pool's, which it must not exceed."""
    umask: int | None = None
    """None is the caller's."""
    limits: tuple[tuple[int, int], ...] = ()
    """Soft limits in place of the caller's, such as `(resource.RLIMIT_STACK, -1)`."""
    digests: tuple[tuple[bytes, bytes], ...] = ()
    """Remote images, each with the digest to use in place of its tag."""
    keeps_earlier: bool = False
    """What the files of `stdout` and `stderr` hold is an earlier attempt's, and is set aside first."""
    subject: FootprintSpec | None = None
    """If given, the result holds a footprint of it."""
    script: bytes | None = None
    """A private copy of this text, run by its `#!` line, takes the place of the command's first word."""
    open_mode: Literal["append", "truncate"] | None = None
    """If given, the job holds the files of `stdout` and `stderr` itself, and other jobs may share them."""
    timed_signal: tuple[float, int, bool] | None = None
    """Seconds after the start, a signal, and whether it is for the payload's own process or for its steps."""

    @property
    def key(self) -> Key:
        return self.id if self.member is None else (self.id, self.member)

    def __repr__(self) -> str:
        # The environment and the files may hold secrets.
        return f"Job({self.key!r}, {self.command!r})"


class PlainJob(Job, frozen=True):
    """A job as a worker sees it: all text is bytes, and the folder is absolute."""

    command: tuple[bytes, ...] | bytes
    cwd: bytes = b"/"
    env: dict[bytes, bytes] = {}

    @property
    def has_pipe(self) -> bool:
        """Quick, since it is asked of every job."""
        text = self.command if isinstance(self.command, bytes) else b"".join(self.command)
        return b"|" in text or (self.setup is not None and b"|" in self.setup)


def made_plain(job: Job) -> Job:
    """The job in the form that decodes as a `PlainJob`, without its `base_env`."""
    command = job.command
    cwd = b"" if job.cwd is None else os.fsencode(job.cwd)
    if not cwd.startswith(b"/"):
        cwd = os.path.abspath(cwd)
    return replace(
        job,
        command=os.fsencode(command) if isinstance(command, (str, bytes)) else [*map(os.fsencode, command)],
        cwd=cwd,
        base_env=None,
        env=plain_variables(job.env),
    )


def plain_variables(variables: Variables) -> dict[bytes, bytes]:
    if type(variables) is dict and {*map(type, variables), *map(type, variables.values())} <= {bytes}:
        return variables
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
