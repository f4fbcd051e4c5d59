"""Laying a pilot's jobs out side by side, each as high as the CPUs or GPUs that it held."""

import heapq
from collections.abc import Iterable, Iterator

from pilotage.core.model.ids import IdSet, Spans
from pilotage.core.model.resources import WHOLE
from pilotage.core.units import LARGEST
from pilotage.web.data.intervals import JobInterval

Box = tuple[float, float, float, float, int, str, bool]
"""Start, end, lowest and highest lane, job, outcome, and whether the job has GPUs."""


def lay_out(runs: Iterable[JobInterval], resource: str) -> Iterator[Box]:
    """Each takes the lowest lanes that are free when it starts, in several pieces if need be."""
    free = IdSet([(0, LARGEST)])
    held: list[tuple[float, Spans]] = []
    for run in sorted(runs):
        while held and held[0][0] <= run.start:
            for span in heapq.heappop(held)[1]:
                free.add(*span)
        pieces = free.head(getattr(run.shape, resource)).spans()
        heapq.heappush(held, (run.end, pieces))
        for low, high in pieces:
            free.remove(low, high)
            yield run.start, run.end, low / WHOLE, high / WHOLE, run.job, run.outcome, run.shape.gpus > 0
