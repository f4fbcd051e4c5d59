"""The two system calls that Python lacks. Both are in every kernel that a cluster still runs."""

import ctypes
import os
import signal
from collections.abc import Iterable

_PR_SET_CHILD_SUBREAPER = 36
_SIGSET_BYTES = _SIGINFO_BYTES = 128

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(returned: int) -> int:
    if returned < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return returned


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent dies."""
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def open_signals(signals: Iterable[signal.Signals]) -> int:
    """A descriptor from which these signals, which must be blocked, can be read."""
    mask = ctypes.create_string_buffer(_SIGSET_BYTES)
    for number in signals:
        _checked(_libc.sigaddset(mask, int(number)))
    return _checked(_libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK))


def read_signals(descriptor: int) -> set[int]:
    try:
        records = os.read(descriptor, 8 * _SIGINFO_BYTES)
    except BlockingIOError:
        return set()
    return set(memoryview(records).cast("I")[:: _SIGINFO_BYTES // 4])
