"""Done jobs that came after a job which is to run again, or which has run again since."""

import math
from collections.abc import Iterator, Mapping
from itertools import repeat

from pilotage.core.model.ids import IdSet
from pilotage.submit.resume.pairing.pairs import Lineup
from pilotage.submit.resume.staleness.causes import Causes, Kind
from pilotage.submit.resume.staleness.history import History


class Descendants:
    def __init__(self, lineup: Lineup, history: History, accepted_at: Mapping[int, float]) -> None:
        self._lineup, self._accepted_at = lineup, accepted_at
        linked = {
            place
            for at, stage in enumerate(lineup.stages)
            if (
                sources := stage.dependencies.after
                + stage.dependencies.after_any
                + stage.dependencies.after_each
            )
            for place in (at, *sources)
        }
        ids = IdSet(span for place in linked for span in lineup.ids_of(place).spans())
        self._granted_at = {job: period.matched_at for job, period in history.last_periods(ids).items()}

    def add_to(self, stale: Causes, done: IdSet) -> None:
        """A stage comes after those that it waits for, so one pass reaches every descendant."""
        kept, lineup = done - stale.ids(), self._lineup
        renewed_at: dict[int, float] = {}
        for place, stage in enumerate(lineup.stages):
            needs, candidates = stage.dependencies, lineup.ids_of(place) & kept
            for source in needs.after + needs.after_any + needs.after_each if candidates else ():
                if source in needs.after_each:
                    pairs = zip(lineup.jobs_of(place), self._times(source, kept), strict=False)
                else:
                    if source not in renewed_at:
                        renewed_at[source] = max(self._times(source, kept))
                    pairs = zip(candidates, repeat(renewed_at[source]))
                behind = IdSet.of(
                    job for job, time in pairs if job in candidates and time > self._valid_at(job)
                )
                name = lineup.stages[source].label or "the lines above"
                stale.add(Kind.PREDECESSOR, name.encode(), behind)
                for span in behind.spans():
                    kept.remove(*span)

    def _times(self, stage: int, kept: IdSet) -> Iterator[float]:
        """When each job last ran, or will."""
        jobs = self._lineup.jobs_of(stage)
        return (self._granted_at.get(job, 0.0) if job in kept else math.inf for job in jobs)

    def _valid_at(self, job: int) -> float:
        return max(self._granted_at.get(job, 0.0), self._accepted_at.get(job, 0.0))
