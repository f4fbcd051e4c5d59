"""Done jobs that came after a job which is to run again, or which has run again since."""

import math
from collections.abc import Iterator, Mapping
from itertools import repeat

from pilotage.core.model.ids import IdSet
from pilotage.core.model.spec import Stage
from pilotage.submit.resume.pairing.pairs import Pairing
from pilotage.submit.resume.staleness.causes import CauseKind, Causes
from pilotage.submit.resume.staleness.history import JobHistory


class Descendants:
    """Finds the Done jobs that are out of date because of a job that they waited for."""

    def __init__(self, pairing: Pairing, history: JobHistory, accepted_at: Mapping[int, float]) -> None:
        self._pairing, self._accepted_at = pairing, accepted_at
        links = ((at, source) for at, stage in enumerate(pairing.stages) for source in _sources(stage))
        linked = {place for link in links for place in link}
        ids = IdSet(span for place in linked for span in pairing.ids_of(place).spans())
        self._granted_at = {job: period.matched_at for job, period in history.last_periods(ids).items()}

    def add_to(self, stale: Causes, done: IdSet) -> None:
        """A stage comes after those that it waits for, so one pass reaches every descendant."""
        kept, pairing = done - stale.ids(), self._pairing
        renewed_at: dict[int, float] = {}
        for place, stage in enumerate(pairing.stages):
            needs, candidates = stage.dependencies, pairing.ids_of(place) & kept
            for source in _sources(stage) if candidates else ():
                if source in needs.after_each:
                    pairs = zip(pairing.jobs_of(place), self._times(source, kept), strict=False)
                else:
                    if source not in renewed_at:
                        renewed_at[source] = max(self._times(source, kept))
                    pairs = zip(candidates, repeat(renewed_at[source]))
                behind = IdSet.of(
                    job for job, time in pairs if job in candidates and time > self._valid_at(job)
                )
                name = pairing.stages[source].label or "the lines above"
                stale.add(CauseKind.PREDECESSOR, name.encode(), behind)
                for span in behind.spans():
                    kept.remove(*span)

    def _times(self, stage: int, kept: IdSet) -> Iterator[float]:
        """When each job last ran, or will."""
        jobs = self._pairing.jobs_of(stage)
        return (self._granted_at.get(job, 0.0) if job in kept else math.inf for job in jobs)

    def _valid_at(self, job: int) -> float:
        return max(self._granted_at.get(job, 0.0), self._accepted_at.get(job, 0.0))


def _sources(stage: Stage) -> tuple[int, ...]:
    return stage.dependencies.after + stage.dependencies.after_any + stage.dependencies.after_each
