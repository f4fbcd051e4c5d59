"""Finding and signalling the descendants of a process, through /proc.

Any process can vanish between two lines here. One that has is simply no longer in the answer.
"""

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from pilotage.core.reading import read_or_empty

TASK_STARTER = b"pilotage-step"
"""The name of the process under which the tasks of an `srun` run."""
_SHELLS = frozenset({b"bash", b"sh", b"dash", b"ash", b"ksh", b"zsh"})


def read_proc(pid: int, name: str) -> bytes:
    return read_or_empty(f"/proc/{pid}/{name}")


def field(table: bytes, name: bytes) -> bytes:
    """The first word after `name:` in a file such as /proc/PID/status, or b"0"."""
    _, found, rest = table.partition(b"\n" + name + b":")
    return rest.split(None, 1)[0] if found else b"0"


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


@cache
def _kernel_lists_children() -> bool:
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def children_finder() -> Callable[[int], list[int]]:
    if _kernel_lists_children():
        return _listed_children
    table: dict[int, list[int]] = {}
    for pid in all_pids():
        table.setdefault(int(field(read_proc(pid, "status"), b"PPid")), []).append(pid)
    return lambda pid: table.get(pid, [])


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read_proc(pid, f"task/{thread}/children").split()]


def own_descendants() -> list[int]:
    return with_descendants([os.getpid()])[1:]


def own_children() -> list[int]:
    return children_finder()(os.getpid())


def with_descendants(roots: Iterable[int]) -> list[int]:
    """Parents come before their children."""
    children_of = children_finder()
    found = list(roots)
    for pid in found:
        found += children_of(pid)
    return list(dict.fromkeys(found))


def cpu_seconds(pids: Iterable[int]) -> float:
    """Theirs so far, and that of the children that they have waited for."""
    tables = (read_proc(pid, "stat").rpartition(b")")[2].split() for pid in pids)
    return sum(int(ticks) for table in tables for ticks in table[11:15]) / os.sysconf("SC_CLK_TCK")


def step_tasks() -> list[int]:
    """The tasks of all steps below us, with all that is below them."""
    starters = [pid for pid in own_descendants() if read_proc(pid, "comm").strip() == TASK_STARTER]
    return [pid for pid in with_descendants(starters) if pid not in starters]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):  # Gone already, or a setuid program.
            os.kill(pid, number)


def terminate(pids: list[int]) -> None:
    """SIGTERM, and SIGCONT for those that are stopped and would not see it."""
    send(pids, signal.SIGTERM)
    send((pid for pid in pids if field(read_proc(pid, "status"), b"State") == b"T"), signal.SIGCONT)


def groups_of(pids: Iterable[int]) -> set[int]:
    """Leaves out our own group, and 0 and 1, which `kill` would take for ours and for every process."""
    groups = set()
    for pid in pids:
        with suppress(ProcessLookupError):
            groups.add(os.getpgid(pid))
    return groups - {0, 1, os.getpgrp()}


def freeze_descendants() -> None:
    """SIGSTOP all that is below us, and what it forks meanwhile."""
    stopped: set[int] = set()
    while fresh := [pid for pid in own_descendants() if pid not in stopped]:
        send((-group for group in groups_of(fresh)), signal.SIGSTOP)
        send(fresh, signal.SIGSTOP)
        stopped.update(fresh)


def thaw_descendants() -> None:
    """Children go first, so that no parent finds one stopped."""
    send(reversed(own_descendants()), signal.SIGCONT)


def kill_trees(children: list[int]) -> None:
    """SIGKILL children of ours and all below. To be repeated until none is left, since they may fork."""
    found = with_descendants(children)
    # A group is signalled atomically, so this also catches a process that forks and exits in a loop.
    send((-group for group in groups_of(children)), signal.SIGKILL)
    send(found, signal.SIGKILL)


def listeners(root: int, number: int, skip: Callable[[int], bool]) -> list[int]:
    """The processes that a checkpoint signal is meant for: the uppermost programs that handle it.

    A shell around such a program would die of the signal, and so would helpers like `tee`.
    """
    children_of = children_finder()
    found: list[int] = []
    fallback: list[int] = []
    pending = [root]
    for pid in pending:
        status = read_proc(pid, "status")
        caught = int(field(status, b"SigCgt"), 16)
        if skip(pid):
            pass
        elif not _is_shell(pid):
            if _has(caught | int(field(status, b"SigBlk"), 16), number) or _is_in_sigwait(pid):
                found.append(pid)
                continue
        elif _has(caught, number):
            # Bash catches SIGINT by itself, and every fatal signal once it has an EXIT trap.
            (fallback if number == signal.SIGINT or _has(caught, signal.SIGVTALRM) else found).append(pid)
        pending += children_of(pid)
    return found or fallback


def _has(mask: int, number: int) -> bool:
    return bool(mask >> (number - 1) & 1)


def _is_in_sigwait(pid: int) -> bool:
    return b"sigtimedwait" in read_proc(pid, "wchan")


def _is_shell(pid: int) -> bool:
    try:
        program = os.path.basename(os.readlink(b"/proc/%d/exe" % pid))
    except OSError:
        program = b""
    words = read_proc(pid, "cmdline").split(b"\0")
    if program.startswith(b"ld") and len(words) > 3:  # This is the host's bash, run through its loader.
        program = os.path.basename(words[3])
    return program in _SHELLS or (program == b"busybox" and os.path.basename(words[0]) in _SHELLS)
