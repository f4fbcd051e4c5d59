"""Memory limits that the kernel keeps, in a control group of version 2 that was delegated to the user.

Samples keep the same limits, so a step that the kernel refuses costs only the speed of the kill.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pilotage.core.reading import read_or_empty

OTHERS = b"pilotage-others"
"""The subgroup for all that is no job, since a group that limits its subgroups may hold no process itself."""
_TRIES, _PAUSE = 100, 0.01


@contextmanager
def divided(group: bytes) -> Iterator[None]:
    """Lets the group have subgroups with limits. The last pool to leave puts it back as it was."""
    others = group + b"/" + OTHERS
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.close, lock := os.open(group, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_SH)
            os.makedirs(others, exist_ok=True)
            stack.callback(_reunite, group, others, lock)
            _move_all(group, others)
            _write(group, b"cgroup.subtree_control", b"+memory")
        yield


class JobCgroup:
    """The group of one worker's job. It exists only while a job with a limit runs."""

    def __init__(self, delegated: bytes, worker: str) -> None:
        self._path, self._others = delegated + b"/pilotage-" + worker.encode(), delegated + b"/" + OTHERS
        self.is_in_use = False

    @contextmanager
    def entered(self, limit: int) -> Iterator[None]:
        """What is spawned meanwhile is born in the group. The limit is lifted while the worker is in it."""
        with suppress(OSError):
            os.makedirs(self._path, exist_ok=True)
            self.is_in_use = True
            _write(self._path, b"memory.max", b"max")
            _write(self._path, b"cgroup.procs", b"0")
        try:
            yield
        finally:
            with suppress(OSError):
                _write(self._others, b"cgroup.procs", b"0")
                _write(self._path, b"memory.oom.group", b"1")  # Half a pipeline must not finish.
                with suppress(FileNotFoundError):  # The kernel may have no swap.
                    _write(self._path, b"memory.swap.max", b"0")
                _write(self._path, b"memory.max", b"%d" % limit)

    def has_run_out(self) -> bool:
        """Whether the kernel has killed the job at its own limit, and not at one further up."""
        events = dict(map(bytes.split, read_or_empty(self._path + b"/memory.events").splitlines()))
        return bool(int(events.get(b"oom", 0)) and int(events.get(b"oom_kill", 0)))

    def remove(self) -> None:
        """Kills what is left in it, which is nothing unless its worker has died."""
        self.is_in_use = False
        for _ in range(_TRIES):
            with suppress(OSError):
                os.rmdir(self._path)
            if not os.path.isdir(self._path):
                return
            with suppress(OSError):  # Linux has this since 5.14.
                _write(self._path, b"cgroup.kill", b"1")
            time.sleep(_PAUSE)


def _reunite(group: bytes, others: bytes, lock: int) -> None:
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _write(group, b"cgroup.subtree_control", b"-memory")
        _move_all(others, group)
        os.rmdir(others)


def _move_all(source: bytes, target: bytes) -> None:
    """Processes may fork while this goes on."""
    for _ in range(_TRIES):
        if not (pids := read_or_empty(source + b"/cgroup.procs").split()):
            return
        for pid in pids:
            with suppress(ProcessLookupError):
                _write(target, b"cgroup.procs", pid)


def _write(group: bytes, name: bytes, value: bytes) -> None:
    with open(os.open(group + b"/" + name, os.O_WRONLY), "wb", buffering=0) as file:
        file.write(value)
