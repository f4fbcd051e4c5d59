"""How far the batches have come, and how long each still needs. The cost does not grow with their jobs."""

from collections.abc import Iterator, Set
from itertools import chain, islice

from pilotage.core.model.ids import MAX_JOB_ID, IdSet
from pilotage.core.model.rows import BatchRow, Tally
from pilotage.core.model.states import ACTIVE, QUEUED, UNFINISHED, State
from pilotage.core.protocol.requests import BatchTiming, Counts
from pilotage.store.db.archive import Archive
from pilotage.store.db.columns import JobColumns

_SAMPLE = 2000
"""The estimate looks at no more open attempts than this, and takes the others to be like them."""


class BatchTimer:
    """Works out the elapsed time and the time left of batches, as they stand at `now`."""

    def __init__(self, archive: Archive, columns: JobColumns, now: float) -> None:
        self._archive, self._columns, self._now = archive, columns, now
        self._ages: dict[int, list[float]] = {}
        """By batch: the seconds since each of its active jobs was matched."""
        for row in archive.open_attempts(_SAMPLE):
            if columns.states.get(row.job) in ACTIVE:
                self._ages.setdefault(self._owner(row.job), []).append(now - row.matched_at)

    def timings(self, most: int) -> list[BatchTiming]:
        """The batches that run, then those that wait, then the newest that have ended."""
        unfinished = list(map(self._timing, islice(self._unfinished(), most)))
        taken = {timing.batch for timing in unfinished}
        newest = (batch for batch in self._archive.newest_batches(most) if batch.id not in taken)
        # An earlier version of some work shares its unfinished jobs with the batch that now has them.
        ended = (timing for timing in map(self._timing, newest) if UNFINISHED.isdisjoint(timing.counts))
        return list(islice(chain(unfinished, ended), most))

    def _unfinished(self) -> Iterator[BatchRow]:
        rest, seen = _worth_searching(self._columns, UNFINISHED), sorted(self._ages)
        for number in seen:
            yield (batch := self._archive.batch(number))
            rest -= IdSet(batch.ids)
        while (job := next(_having(self._columns, rest, UNFINISHED), None)) is not None:
            yield (batch := self._archive.batch(self._owner(job)))
            rest -= IdSet([(0, job + 1), *batch.ids])

    def _owner(self, job: int) -> int:
        return self._archive.part(self._columns.parts.get(job)).part.batch

    def _timing(self, batch: BatchRow) -> BatchTiming:
        counts = {State(code): n for code, n in self._columns.states.count(batch.ids).items() if code}
        tally = self._archive.tally(batch.id)
        end = tally.ended_at if UNFINISHED.isdisjoint(counts) else self._now
        if not tally.measured and (kept := self._columns.parts.get(batch.ids[0][0])):
            tally = self._archive.tally(self._archive.part(kept).part.batch)  # That of the batch it resumes.
        seconds = None if end is None else max(end - batch.created_at, 0.0)
        held = held_back(self._columns, batch, counts)
        to_run = counts | {State.BLOCKED: counts.get(State.BLOCKED, 0) - held}
        left = seconds_left(tally, self._ages.get(batch.id, []), to_run)
        return BatchTiming(batch.id, batch.source[:300], counts, seconds, left, held)


def held_back(columns: JobColumns, batch: BatchRow, counts: Counts) -> int:
    """How many of its Blocked jobs are held. Skipped jobs keep a hold too, and are too slow to tell apart."""
    if not ((blocked := counts.get(State.BLOCKED, 0)) and (marked := columns.count_held(batch.ids))):
        return 0
    return min(marked - columns.count_held(columns.states.where(batch.ids, ACTIVE).spans()), blocked)


def seconds_left(tally: Tally, ages: list[float], counts: Counts) -> float | None:
    """Assumes that the other jobs take as long as those so far, and that as many run at once as do now."""
    active, queued = (sum(counts.get(state, 0) for state in states) for states in (ACTIVE, QUEUED))
    if not (tally.measured and ages and active):
        return None
    occupied = max(tally.occupied_seconds, tally.seconds)
    # Short jobs end first, so those that have outlasted the mean must count before they end.
    overdue = [age for age in ages if age > occupied / tally.measured]
    mean = (occupied + sum(overdue)) / (tally.measured + len(overdue))
    frees_in = sorted(max(mean - age, 0.0) for age in ages)
    rounds, rest = divmod(queued, active)
    last_to_start = frees_in[(rest - 1) * len(ages) // active] + mean if rest else 0.0
    return rounds * mean + max(frees_in[-1], last_to_start) or None


def first_jobs(columns: JobColumns, state: State, most: int) -> list[int]:
    return list(islice(_having(columns, _worth_searching(columns, {state}), {state}), most))


def _worth_searching(columns: JobColumns, states: Set[State]) -> IdSet:
    return IdSet([(1, MAX_JOB_ID + 1)]) - columns.states.mixed_pages_without(states)


def _having(columns: JobColumns, ids: IdSet, states: Set[State]) -> Iterator[int]:
    runs = columns.states.runs(ids.spans())
    return chain.from_iterable(range(start, stop) for start, stop, state in runs if state in states)
