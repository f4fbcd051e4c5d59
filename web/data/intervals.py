"""Who held what and when, in sorted arrays, so that any stretch of time is summed up quickly."""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from pilotage.core.model.states import Outcome

OUTCOMES = ("running", *(outcome.value for outcome in Outcome))
RESCHEDULING = (Outcome.LAUNCH_FAILED, Outcome.LOST, Outcome.INTERRUPTED)
FAILING = (Outcome.FAILED, Outcome.TIMED_OUT, Outcome.OUT_OF_MEMORY)
_CODES = {outcome: code for code, outcome in enumerate(OUTCOMES)}


class HeldResources(NamedTuple):
    """The CPUs and GPUs that a job holds, in thousandths."""

    cpus: int
    gpus: int


class JobInterval(NamedTuple):
    """The time during which one job held some CPUs and GPUs."""

    start: float
    end: float
    job: int
    outcome: str
    size: HeldResources


class Times:
    """Points in time, kept in order."""

    def __init__(self) -> None:
        self.sorted = array("d")

    def add(self, time: float) -> None:
        insort(self.sorted, time)

    def counts(self, edges: Sequence[float]) -> list[int]:
        """How many lie between each edge and the next."""
        places = [bisect_right(self.sorted, edge) for edge in edges]
        return [high - low for low, high in pairwise(places)]

    def mean_passed(self, edges: Sequence[float]) -> list[float]:
        """How many have passed, on average, between each edge and the next."""
        means, low = [], bisect_right(self.sorted, edges[0])
        for start, end in pairwise(edges):
            high = bisect_right(self.sorted, end, low)
            means.append(low + ((high - low) * end - sum(self.sorted[low:high])) / (end - start))
            low = high
        return means


class Intervals:
    """Stretches of time that may overlap."""

    def __init__(self) -> None:
        self.starts, self.ends = Times(), Times()

    def add(self, start: float, end: float) -> None:
        self.starts.add(start)
        self.ends.add(end)

    def count(self, start: float, end: float) -> int:
        return bisect_right(self.starts.sorted, end) - bisect_left(self.ends.sorted, start)

    def load(self, edges: Sequence[float]) -> list[float]:
        """How many went on at once, on average, between each edge and the next."""
        started, ended = self.starts.mean_passed(edges), self.ends.mean_passed(edges)
        return [max(up - down, 0.0) for up, down in zip(started, ended, strict=True)]


class JobIntervals(Intervals):
    """Intervals that can also be listed. The further arrays are in the order of the ends."""

    def __init__(self) -> None:
        super().__init__()
        self._own_starts, self._jobs, self._codes = array("d"), array("I"), array("B")

    def add_run(self, run: JobInterval) -> None:
        place = bisect_right(self.ends.sorted, run.end)
        self.add(run.start, run.end)
        self._own_starts.insert(place, run.start)
        self._jobs.insert(place, run.job)
        self._codes.insert(place, _CODES[run.outcome])

    def between(self, start: float, end: float, size: HeldResources) -> Iterator[JobInterval]:
        ends, starts = self.ends.sorted, self._own_starts
        places = (at for at in range(bisect_left(ends, start), len(ends)) if starts[at] <= end)
        for at in islice(places, self.count(start, end)):
            yield JobInterval(starts[at], ends[at], self._jobs[at], OUTCOMES[self._codes[at]], size)


class PilotHistory:
    """The attempts on one pilot that are over."""

    def __init__(self) -> None:
        self.runs: dict[HeldResources, JobIntervals] = defaultdict(JobIntervals)
        self.reschedules, self.failures = Times(), Times()
