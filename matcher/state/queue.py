"""Waiting jobs, in lanes by what they ask for: matching looks at lanes, however many jobs are in them."""

import heapq
from collections import Counter
from functools import lru_cache
from operator import attrgetter

from pilotage.core.model.ids import IdSet
from pilotage.matcher.state.demand import NO_CAUTION, Caution, Demand, caution_of, demand_of
from pilotage.matcher.state.jobs import Jobs


class Lane:
    __slots__ = ("caution", "count", "demand", "ids", "rank")

    def __init__(self, demand: Demand, caution: Caution) -> None:
        self.demand, self.caution = demand, caution
        self.ids = IdSet()
        self.count = 0
        self.rank = (0, 0)

    def first_in(self, scope: IdSet | None) -> int | None:
        if scope is None:
            return self.ids.first() if self.ids else None
        return next((start for start, _ in self.ids.common(scope)), None)


class Queue:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self.demand = lru_cache(4096)(self._demand)
        self.lanes: dict[tuple[Demand, Caution], Lane] = {}
        self.resting: dict[int, float] = {}
        """Waiting jobs that are kept out of the lanes until then."""
        self._wakings: list[tuple[float, int]] = []
        self.grew = False
        self.widths: Counter[int] = Counter()
        """How many lanes there are, by the CPUs that their jobs (or a gang's widest role) need."""
        self._moved: set[Lane] = set()

    def add(self, ids: IdSet) -> None:
        plain = IdSet(ids.spans())
        for job in self._jobs.with_ledgers(ids):
            if caution_of(self._jobs.ledgers[job]) is not NO_CAUTION:
                plain.remove(job, job + 1)
                self.add_one(job)
        for start, stop, part in self._jobs.columns.parts.runs(plain.spans()):
            self._join(self.demand(part), NO_CAUTION, start, stop)

    def add_one(self, job: int) -> None:
        self._join(*self._key(job), job, job + 1)

    def rest(self, job: int, until: float) -> None:
        self.resting[job] = until
        heapq.heappush(self._wakings, (until, job))

    def wake(self, now: float) -> None:
        while self._wakings and self._wakings[0][0] <= now:
            until, job = heapq.heappop(self._wakings)
            if self.resting.get(job) == until:
                del self.resting[job]
                self.add_one(job)

    def take(self, lane: Lane, start: int, stop: int) -> None:
        lane.ids.remove(start, stop)
        lane.count -= stop - start
        self._moved.add(lane)
        if not lane.count:
            del self.lanes[lane.demand, lane.caution]
            self._moved.remove(lane)
            self.widths -= Counter([lane.demand.width])

    def remove(self, ids: IdSet) -> None:
        for lane in list(self.lanes.values()):
            for start, stop in list(lane.ids.common(ids)):
                self.take(lane, start, stop)
        for job in [job for job in self.resting if job in ids]:
            del self.resting[job]
        self.grew = True  # What they had reserved is free for others.

    def lane_of(self, job: int) -> Lane | None:
        lane = self.lanes.get(self._key(job))
        return lane if lane is not None and job in lane.ids else None

    def in_order(self) -> list[Lane]:
        """By priority, and then by oldest job."""
        while self._moved:
            lane = self._moved.pop()
            lane.rank = -lane.demand.priority, lane.ids.first()
        return sorted(self.lanes.values(), key=attrgetter("rank"))

    def _join(self, demand: Demand, caution: Caution, start: int, stop: int) -> None:
        lane = self.lanes.get((demand, caution))
        if lane is None:
            lane = self.lanes[demand, caution] = Lane(demand, caution)
            self.widths[demand.width] += 1
        self._moved.add(lane)
        lane.ids.add(start, stop)
        lane.count += stop - start
        self.grew = True

    def _key(self, job: int) -> tuple[Demand, Caution]:
        return self.demand(self._jobs.columns.parts.get(job)), caution_of(self._jobs.ledgers.get(job))

    def _demand(self, part_id: int) -> Demand:
        part = self._jobs.part(part_id).part
        return demand_of(part.template, self._jobs.batch(part.batch))
