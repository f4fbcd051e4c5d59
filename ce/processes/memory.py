"""How much memory a job's processes use together."""

from collections.abc import Callable
from itertools import filterfalse

from pilotage.ce.processes.tree import field, own_descendants, read_proc


class MemoryMeter:
    """Samples the worker's descendants, and keeps their peak."""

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
        for pid in filterfalse(self._ignore, own_descendants()):
            status = read_proc(pid, "status")
            resident[pid] = _bytes(status, b"RssAnon", b"RssShmem")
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
        return _bytes(rollup, b"Pss_Anon", b"Pss_Shmem")
    if rollup:
        return min(_bytes(rollup, b"Pss"), resident)
    # Either it has just ended, or it hides its mappings.
    return _bytes(read_proc(pid, "status"), b"RssAnon", b"RssShmem")


def _bytes(table: bytes, *names: bytes) -> int:
    return sum(int(field(table, name)) for name in names) * 1024
