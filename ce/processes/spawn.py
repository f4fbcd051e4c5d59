"""Finding a program and starting it. Whatever a worker starts for a job starts in `spawn`."""

import errno
import os
import signal
from collections.abc import Mapping, Sequence

from pilotage.ce.errors import LaunchError, describe_error
from pilotage.core.results import Fault
from pilotage.core.text import printable

DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
_EXHAUSTED = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def _signals_to_name() -> tuple[int, ...]:
    """Naming all signals spares glibc before 2.38 a system call for each. They have their defaults."""
    try:
        version = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ").split(".")
        is_old = (int(version[0]), int(version[1])) < (2, 38)
    except (OSError, ValueError):  # Another C library.
        is_old = False
    return tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})) if is_old else ()


_SIGNALS = _signals_to_name()


def search_path(name: bytes, path: bytes) -> bytes | None:
    for folder in path.split(b":"):
        candidate = folder + name if folder.endswith(b"/") else (folder or b".") + b"/" + name
        if os.access(candidate, os.X_OK) and not os.path.isdir(candidate):
            return candidate
    return None


def find_on_own_path(name: bytes, *last_resort: bytes) -> bytes | None:
    """Searches the pilot's PATH, on which a job has no say. Relative entries are left out."""
    folders = [folder for folder in os.environb.get(b"PATH", b"").split(b":") if folder.startswith(b"/")]
    return search_path(name, path) if (path := b":".join([*folders, *last_resort])) else None


def find_program(name: bytes, env: Mapping[bytes, bytes]) -> bytes:
    """Searches the job's PATH. `posix_spawnp` would search the worker's."""
    if b"/" in name:
        return name
    path = env.get(b"PATH", DEFAULT_PATH)
    if b"\0" not in name + path and (found := search_path(name, path)):
        return found
    exists = any(os.path.isfile(os.path.join(folder, name)) for folder in path.split(b":"))
    raise LaunchError(_cannot_run(name, "permission denied" if exists else "not found on PATH"))


def spawn(
    program: bytes, argv: Sequence[bytes], env: Mapping[bytes, bytes], descriptors: Mapping[int, int]
) -> int:
    """Start it in a new process group, with no signal blocked. `descriptors` maps its numbers to ours."""
    actions = [(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in descriptors.items()]
    try:
        # A new session cannot be asked for: conda's Python is built for a C library that lacks the flag.
        return os.posix_spawn(
            program, tuple(argv), env, file_actions=actions, setpgroup=0, setsigmask=(), setsigdef=_SIGNALS
        )
    except OSError as error:
        if error.errno in _EXHAUSTED:
            raise LaunchError(f"cannot start a process: {describe_error(error)}", Fault.PILOT) from None
        raise LaunchError(_cannot_run(program, _why_not(program, error))) from error
    except ValueError as error:
        raise LaunchError(_cannot_run(program, str(error))) from None


def _why_not(program: bytes, error: OSError) -> str:
    if error.errno == errno.ENOEXEC:
        return "not a program for this machine, and no #! line"
    if error.errno == errno.ENOENT and os.path.exists(program):
        return "its interpreter was not found"
    return describe_error(error)


def _cannot_run(program: bytes, why: str) -> str:
    return f"cannot run {printable(program, 200)}: {why}"
