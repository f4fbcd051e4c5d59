"""Waiting jobs, in buckets by what they ask for: matching looks at buckets, however many jobs are in them."""

from collections import Counter, defaultdict
from functools import lru_cache
from operator import attrgetter

from pilotage.core.model.ids import IdSet
from pilotage.core.model.shares import AS_ASKED, Share, with_share
from pilotage.matcher.state.demand import (
    UNRESTRICTED,
    Demand,
    Restrictions,
    demand_of,
    group_of,
    restrictions_of,
)
from pilotage.matcher.state.jobs import Jobs

_FEW_PARTS = 1000


class Bucket:
    """Waiting jobs that ask for the same, so that any of them fits where one does."""

    __slots__ = ("asked", "count", "demand", "ids", "rank", "restrictions", "share", "wanted")

    def __init__(self, demand: Demand, restrictions: Restrictions) -> None:
        self.asked, self.restrictions = demand, restrictions
        self.demand, self.share, self.wanted = demand, AS_ASKED, AS_ASKED
        """`Sizing` keeps these: the demand with the share, and the share if pilots were large enough."""
        self.ids = IdSet()
        self.count = 0
        self.rank = (0, 0)

    def first_in(self, scope: IdSet | None, start: int = 0) -> int | None:
        """Returns its first job from `start` on that a pilot with this scope may take."""
        while span := self.ids.span_from(start):
            if scope is None or span[0] in scope:
                return span[0]
            if (allowed := scope.span_from(span[0])) is None:
                return None
            start = allowed[0]
        return None

    def is_open_to(self, scope: IdSet | None) -> bool:
        """Gangs are granted in order, so only the first one counts."""
        job = self.first_in(scope)
        return job is not None and (not self.demand.gang or job == self.ids.first())


class Queue:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self.demand = lru_cache(4096)(self._demand)
        self.group = lru_cache(4096)(lambda part: group_of(jobs.part(part).part))
        self.learners = IdSet(span for batch in jobs.archive.learning_batches() for span in batch.ids)
        """The jobs of batches that have learnt something. Only these wait apart by group."""
        self.buckets: dict[tuple[Demand, Restrictions], Bucket] = {}
        self.delayed: dict[int, float] = {}
        """Waiting jobs that are kept out of the buckets until then."""
        self.needs_full_round = False
        self.widths: Counter[int] = Counter()
        """How many buckets there are, by the CPUs that their jobs (or a gang's widest role) need."""
        self._moved: set[Bucket] = set()

    def add(self, ids: IdSet) -> None:
        plain = ids.copy()
        for job in self._jobs.with_ledgers(ids):
            ledger = self._jobs.ledgers[job]
            if ledger.share != AS_ASKED or restrictions_of(ledger) is not UNRESTRICTED:
                plain.remove(job, job + 1)
                self.add_one(job)
        if self.learners:
            for indexed, alike in self._jobs.by_part(plain & self.learners):
                part = indexed.part.id
                self._join(self.demand(part), restrictions_of(None, self.group(part)), alike)
            plain -= self.learners
        for demand, alike in self.by_demand(plain).items():
            self._join(demand, UNRESTRICTED, alike)

    def add_learners(self, batch: int) -> None:
        ids, queued = IdSet(self._jobs.batch(batch).ids), IdSet()
        for bucket in list(self.buckets.values()):
            queued.update(self._take_all(bucket, ids).spans())
        self.learners.update(ids.spans())
        self.add(queued)

    def by_demand(self, ids: IdSet) -> dict[Demand, IdSet]:
        runs = list(self._jobs.columns.parts.runs(ids.spans()))
        parts = {part for *_, part in runs}
        alike: dict[int, int] = {}
        if len(parts) > _FEW_PARTS:
            alike = self._jobs.archive.first_alike(
                min(parts), max(parts), self._jobs.counters.modified_batches
            )
        groups: dict[Demand, IdSet] = defaultdict(IdSet)
        for start, stop, part in runs:
            groups[self.demand(alike.get(part, part))].add(start, stop)
        return groups

    def add_one(self, job: int) -> None:
        self._join(*self._key(job), IdSet.of([job]))

    def end_delays(self, now: float) -> None:
        for job in [job for job, until in self.delayed.items() if until <= now]:
            del self.delayed[job]
            self.add_one(job)

    def take(self, bucket: Bucket, start: int, stop: int) -> None:
        bucket.ids.remove(start, stop)
        self._shrink(bucket, stop - start)

    def _take_all(self, bucket: Bucket, ids: IdSet) -> IdSet:
        if taken := bucket.ids & ids:
            bucket.ids.discard(taken)
            self._shrink(bucket, len(taken))
        return taken

    def _shrink(self, bucket: Bucket, count: int) -> None:
        bucket.count -= count
        self._moved.add(bucket)
        if not bucket.count:
            del self.buckets[bucket.asked, bucket.restrictions]
            self._moved.remove(bucket)
            self.widths -= Counter([bucket.demand.width])

    def remove(self, ids: IdSet) -> None:
        for bucket in list(self.buckets.values()):
            self._take_all(bucket, ids)
        for job in [job for job in self.delayed if job in ids]:
            del self.delayed[job]
        self.needs_full_round = True  # What they had reserved is free for others.

    def bucket_of(self, job: int) -> Bucket | None:
        bucket = self.buckets.get(self._key(job))
        return bucket if bucket is not None and job in bucket.ids else None

    def in_order(self) -> list[Bucket]:
        """By priority, and then by oldest job."""
        while self._moved:
            bucket = self._moved.pop()
            bucket.rank = -bucket.demand.priority, bucket.ids.first()
        return sorted(self.buckets.values(), key=attrgetter("rank"))

    def _join(self, demand: Demand, restrictions: Restrictions, ids: IdSet) -> None:
        bucket = self.buckets.get((demand, restrictions))
        if bucket is None:
            bucket = self.buckets[demand, restrictions] = Bucket(demand, restrictions)
            self.widths[demand.width] += 1
        self._moved.add(bucket)
        bucket.ids.update(ids.spans())
        bucket.count += len(ids)
        self.needs_full_round = True

    def _key(self, job: int) -> tuple[Demand, Restrictions]:
        part = self._jobs.columns.parts.get(job)
        group = self.group(part) if job in self.learners else None
        return self.demand(part), restrictions_of(self._jobs.ledgers.get(job), group)

    def _demand(self, part_id: int, share: Share = AS_ASKED) -> Demand:
        part = self._jobs.part(part_id).part
        return demand_of(with_share(part.template, share), self._jobs.batch(part.batch))
