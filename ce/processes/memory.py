"""How much memory a job's processes use together."""

from collections.abc import Callable
from itertools import filterfalse

from pilotage.ce.processes.tree import field, own_children, read_proc, with_descendants


class MemoryMeter:
    def __init__(self, limit: int, ignore: Callable[[int], bool]) -> None:
        self._ignore = ignore
        self._limit = limit
        self.peak = 0

    def exceeded(self) -> bool:
        """Take a sample. An excess counts when seen twice: a child in vfork shows its parent's pages."""
        return self._sample() > self._limit > 0 and self._sample() > self._limit

    def _sample(self) -> int:
        """Bytes in use, but for mapped files, which the kernel can take back."""
        resident = {}
        for pid in filterfalse(self._ignore, with_descendants(own_children())):
            status = read_proc(pid, "status")
            resident[pid] = _bytes(status, b"RssAnon") + _bytes(status, b"RssShmem")
            self.peak = max(self.peak, _bytes(status, b"VmHWM"))
        used = sum(resident.values())
        if len(resident) > 1 and (used > self.peak or 0 < self._limit < used):
            # Sharing out the shared pages walks page tables, so it is done only when it can matter.
            used = sum(_proportional(pid, at_most) for pid, at_most in resident.items())
        self.peak = max(self.peak, used)
        return used


def _proportional(pid: int, resident: int) -> int:
    rollup = read_proc(pid, "smaps_rollup")
    if b"\nPss_Anon:" in rollup:
        return _bytes(rollup, b"Pss_Anon") + _bytes(rollup, b"Pss_Shmem")
    if rollup:
        return min(_bytes(rollup, b"Pss"), resident)
    status = read_proc(pid, "status")  # Either it has just ended, or it hides its mappings.
    return _bytes(status, b"RssAnon") + _bytes(status, b"RssShmem")


def _bytes(table: bytes, name: bytes) -> int:
    return int(field(table, name)) * 1024
