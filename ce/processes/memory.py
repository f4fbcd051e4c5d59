"""How much memory a job's processes use together. Mapped files, which the kernel can drop, do not count."""

import time
from collections.abc import Iterable

from pilotage.ce.processes.tree import field, read_proc

_NEGLIGIBLE = 2**22
# Sharing out the shared pages walks page tables. With no sign of a change, it gets 2% of a CPU at most.
_REST_FOR_EACH_SECOND, _SHORTEST_REST = 50, 0.2


class MemoryMeter:
    """Counts each page once, although a process's own count has all that it shares with others."""

    def __init__(self) -> None:
        self.largest_process = 0
        """The highest peak of any one process, with its mapped files."""
        self._resident: dict[int, int] = {}
        self._shmem = self._counted_twice = 0
        self._recount_at = 0.0

    def sample(self, pids: Iterable[int], *, exactly: bool = False) -> int:
        """Unless `exactly`, what the processes share is counted again only if it may have changed much."""
        statuses = _by_address_space(pids)
        private = {pid: _bytes(status, b"RssAnon") for pid, status in statuses.items()}
        resident = {pid: private[pid] + _bytes(status, b"RssShmem") for pid, status in statuses.items()}
        peaks = (_bytes(status, b"VmHWM") for status in statuses.values())
        self.largest_process = max(self.largest_process, max(peaks, default=0))
        at_least, at_most = max(private.values(), default=0), sum(resident.values())
        if at_most - at_least <= (0 if exactly else _NEGLIGIBLE):
            return at_most
        shmem, before = at_most - sum(private.values()), self._resident
        changed = abs(shmem - self._shmem) + sum(
            resident.get(pid) or before.get(pid, 0) for pid in resident.keys() ^ before.keys()
        )
        if exactly or changed > max(_NEGLIGIBLE, at_least // 50) or time.monotonic() >= self._recount_at:
            self._recount(resident, shmem)
        return max(at_most - self._counted_twice, at_least)

    def _recount(self, resident: dict[int, int], shmem: int) -> None:
        began = time.thread_time()
        self._counted_twice = sum(max(size - _proportional(pid, size), 0) for pid, size in resident.items())
        self._resident, self._shmem = resident, shmem
        rest = (time.thread_time() - began) * _REST_FOR_EACH_SECOND
        self._recount_at = time.monotonic() + max(rest, _SHORTEST_REST)


def _by_address_space(pids: Iterable[int]) -> dict[int, bytes]:
    """Their statuses. A child in vfork has its parent's memory and exact figures, so it is left out."""
    statuses = {pid: read_proc(pid, "status") for pid in pids}
    return {
        pid: status
        for pid, status in statuses.items()
        if _figures(status) != _figures(statuses.get(int(field(status, b"PPid")), b""))
    }


def _figures(status: bytes) -> tuple[bytes, ...]:
    return field(status, b"VmSize"), field(status, b"RssAnon"), field(status, b"RssFile")


def _proportional(pid: int, resident: int) -> int:
    rollup = read_proc(pid, "smaps_rollup")
    if b"\nPss_Anon:" in rollup:
        return _bytes(rollup, b"Pss_Anon", b"Pss_Shmem")
    if rollup:
        return min(_bytes(rollup, b"Pss"), resident)
    # Either it has just ended, or it hides its mappings.
    return _bytes(read_proc(pid, "status"), b"RssAnon", b"RssShmem")


def _bytes(table: bytes, *names: bytes) -> int:
    return sum(int(field(table, name)) for name in names) * 1024
