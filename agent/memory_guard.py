"""Keeps a pilot's jobs within its memory, although some may use more than they were granted.

A job with a range, or with no `--mem`, grows in place for as long as the memory is really unused. What it
takes is booked, so that no other job is granted it. When the memory runs out, the youngest goes back.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from pilotage.agent.node.offer import Node
from pilotage.agent.node.resources import NodeResources
from pilotage.agent.tasks import Task
from pilotage.ce.job import Key
from pilotage.core.model.resources import WHOLE, rounded_up
from pilotage.core.results import Usage

_FASTEST_GROWTH = 2 * 2**30
"""About the bytes that one core can fill in a second."""
_SHORTEST_INTERVAL = 0.008
_MARGIN_FOR_EACH_CORE = 2**24
_NEGLIGIBLE_PART = 1 / 8
"""Of a CPU's part of the pilot's memory: what a job with no share may use before any is booked for it."""


class SampledPool(Protocol):
    """What the guard uses of PoolCE."""

    usage: dict[Key, Usage]
    memory_news: dict[Key, int]

    def set_sampling(self, interval: float, step: float) -> None: ...
    def evict(self, key: Key, *, is_too_big: bool) -> None: ...


class _JobMemory(NamedTuple):
    """A running job, and the bytes of its last sample."""

    task: Task
    mem: int

    @property
    def is_protected(self) -> bool:
        """It declared its memory, and keeps to it."""
        return self.task.mem_limit > 0 and self.mem <= self.task.need.mem


class MemoryGuard:
    """Books what jobs take beyond their grants, evicts before memory runs out, and sets how often to look."""

    def __init__(
        self,
        node: Node,
        resources: NodeResources,
        placed: Mapping[Key, Task],
        pool: SampledPool,
        spare: Callable[[], float],
    ) -> None:
        """`spare` tells how much more the machine can give, whoever has the rest."""
        self._resources, self._placed, self._pool, self._spare = resources, placed, pool, spare
        self._total = node.resources.mem
        self._cores = max(min(node.resources.cpus / WHOLE, node.cores or math.inf), 1)
        self._capacity = min(self._total, spare())
        """What the jobs can have together: the pilot's offer, or less if the machine is short."""
        self._interval = self._step = math.inf
        self._unbooked: dict[Task, None] = {}

    def take_news(self) -> None:
        pool = self._pool
        for key, expected in pool.memory_news.items():
            if task := self._placed.get(key):  # The pool also runs the agent's probe, which is no task.
                task.expected_mem = expected
                if self._unbooked_mem(task):
                    self._unbooked[task] = None
        pool.memory_news.clear()
        # An evicted job's memory counts as available, since it is about to come free.
        available = sum(usage.mem for usage in pool.usage.values()) + self._spare()
        # Jobs that use under 1% of the offer stay, since evicting them could not save the machine.
        self._capacity = min(self._total, max(available, self._total / 100))
        uses = self._running()
        # A job that is alone can fill the machine before it has all that the pilot offers.
        too_big = self._total if len(uses) > 1 else max(self._capacity, self._total / 2)
        for task in self._victims(uses):
            task.is_evicted = True
            pool.evict(task.pool_key, is_too_big=pool.usage[task.pool_key].mem > too_big)
        self.set_sampling()

    def book(self) -> bool:
        """Reserves what jobs have taken, as far as no other job has it. Returns whether any share grew."""
        if not (self._unbooked and self._resources.free.mem):
            return False
        grown = self._resources.grown
        for task in list(self._unbooked):
            task.grown += self._resources.grow(self._unbooked_mem(task))
            if not self._unbooked_mem(task):
                del self._unbooked[task]
        return self._resources.grown > grown

    def set_sampling(self) -> None:
        """The jobs must not be able to fill what is left between two samples, or by changes not reported."""
        if not self._total:
            return
        room = max(self._capacity - sum(use.task.expected_mem for use in self._running()), 2**20)
        jobs = max(len(self._resources.assignments), self._cores)
        interval = max(room / _FASTEST_GROWTH, _SHORTEST_INTERVAL * jobs) / self._cores
        step = room / jobs / 4
        # Small changes are not passed on, since each one wakes every worker.
        if not (0.7 < interval / self._interval < 2 and 0.5 < step / self._step < 2):
            self._interval, self._step = interval, step
            self._pool.set_sampling(interval, step)

    def _running(self) -> list[_JobMemory]:
        tasks = ((self._placed.get(key), usage) for key, usage in self._pool.usage.items())
        return [_JobMemory(task, usage.mem) for task, usage in tasks if task and not task.is_evicted]

    def _unbooked_mem(self, task: Task) -> int:
        """How much more is to be reserved for a job, going by its last sample."""
        if task.assignment is None or task.is_evicted or not (usage := self._pool.usage.get(task.pool_key)):
            return 0
        booked = task.need.mem + task.grown
        mem_per_cpu = self._total * WHOLE / max(self._resources.total.cpus, WHOLE)
        if usage.mem <= (booked or mem_per_cpu * _NEGLIGIBLE_PART):
            return 0
        return min(rounded_up(usage.mem), max(task.mem_limit or self._total, usage.mem)) - booked

    def _victims(self, uses: list[_JobMemory]) -> list[Task]:
        used = sum(use.mem for use in uses)
        excess = sum(use.task.expected_mem for use in uses) - self._capacity
        margin = min(self._capacity / 20, _MARGIN_FOR_EACH_CORE * self._cores)
        if not self._total or excess <= -margin:
            return []
        candidates = sorted((use for use in uses if not use.is_protected), key=_eviction_order)
        if used > self._capacity:
            return _enough_of(candidates, excess)
        if all(use.mem <= use.task.need.mem for use in uses):
            return []
        # Memory has not run out yet, and may not. So `--at-most-once` jobs stay, and so does one large job.
        # A job is large if it uses over a tenth of the mean.
        large = {use.task for use in uses if use.mem * len(uses) * 10 > used}
        movable = [use for use in candidates if use.task in large and not _is_at_most_once(use.task)]
        return _enough_of(movable[: len(large) - 1], excess + margin)


def _is_at_most_once(task: Task) -> bool:
    return task.description.template.policy.at_most_once


def _eviction_order(use: _JobMemory) -> tuple[bool, float, float]:
    task = use.task
    started_at = math.inf if task.started_at is None else task.started_at
    return _is_at_most_once(task), -started_at, -task.granted_at


def _enough_of(candidates: list[_JobMemory], wanted: float) -> list[Task]:
    """The first that free `wanted` together, without those that a later one makes needless."""
    chosen = []
    for use in candidates:
        if wanted > 0:
            chosen.append(use.task)
            wanted -= use.task.expected_mem
    for task in chosen[::-1]:
        if wanted + task.expected_mem <= 0:
            chosen.remove(task)
            wanted += task.expected_mem
    return chosen
