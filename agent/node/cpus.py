"""Which CPUs of the pilot's mask each job is pinned to."""

import os
from glob import glob

from pilotage.core.model.resources import WHOLE
from pilotage.core.reading import read_or_empty
from pilotage.core.units import parse_ranges

_TOPOLOGY = "/sys/devices/system/cpu"


class CpuPins:
    """Chooses the CPUs for each job, within one NUMA node if it can."""

    def __init__(self, numa_nodes: list[list[int]]) -> None:
        """With no nodes, nothing is pinned."""
        # The CPU that was freed last is used first, so that its worker need not move.
        self._free = [node[::-1] for node in numa_nodes]
        self._home = {cpu: free for free in self._free for cpu in free}
        self._load = dict.fromkeys(self._home, 0)

    def take(self, cpus: int) -> tuple[int, ...]:
        if not cpus or not self._load:
            return ()
        count, share = -(-cpus // WHOLE), min(cpus, WHOLE)
        chosen = self._shared(share) if share < WHOLE else []
        chosen = chosen or self._unshared(count)
        if len(chosen) < count:  # Fractions have left no whole CPU, although their sum leaves room.
            chosen += sorted(self._load.keys() - chosen, key=self._load.__getitem__)[: count - len(chosen)]
        for cpu in chosen:
            self._load[cpu] += share
        return tuple(sorted(chosen))

    def release(self, chosen: tuple[int, ...], cpus: int) -> None:
        for cpu in chosen:
            self._load[cpu] -= min(cpus, WHOLE)
            if not self._load[cpu]:
                self._home[cpu].append(cpu)

    def _shared(self, share: int) -> list[int]:
        return [cpu for cpu, load in self._load.items() if 0 < load <= WHOLE - share][:1]

    def _unshared(self, count: int) -> list[int]:
        """From the fullest NUMA node that has enough, or else from as few as can be."""
        nodes = self._free
        if len(nodes) > 1:
            nodes = sorted(nodes, key=lambda free: (0, len(free)) if len(free) >= count else (1, -len(free)))
        chosen: list[int] = []
        for free in nodes:
            while free and len(chosen) < count:
                chosen.append(free.pop())
        return chosen


def _cpus_listed_in(path: str) -> set[int]:
    listed = read_or_empty(path).decode().strip()
    return {cpu for span in parse_ranges(listed) for cpu in span} if listed else set()


def first_threads(mask: set[int], per_core: int) -> set[int]:
    """The mask with at most that many threads of each core."""
    kept = set()
    for cpu in mask:
        core = mask & _cpus_listed_in(f"{_TOPOLOGY}/cpu{cpu}/topology/thread_siblings_list") or {cpu}
        if cpu in sorted(core)[:per_core]:
            kept.add(cpu)
    return kept


def numa_nodes(mask: set[int], offered: int) -> list[list[int]]:
    """The mask by NUMA node."""
    nodes, rest = [], set(mask)
    for path in sorted(glob("/sys/devices/system/node/node*/cpulist")):
        if node := sorted(rest & _cpus_listed_in(path)):
            nodes.append(node)
            rest.difference_update(node)
    nodes += [sorted(rest)] if rest else []
    if offered >= len(mask):
        return nodes
    # Pilots that each use a part of one machine should not all crowd onto its first CPUs.
    turn = os.getpid()
    nodes = nodes[turn % len(nodes) :] + nodes[: turn % len(nodes)]
    return [node[turn % len(node) :] + node[: turn % len(node)] for node in nodes]
