"""The jobs that a run's own jobs, or its tool, submit with `sbatch`. They belong to the run too."""

from functools import cache

from pilotage.client import Client
from pilotage.connection.paging import QuerySource, batch_views
from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import PRESENT, QUEUED


class SbatchWatch:
    """Looks through the batches from `first_batch` on. `name` is what a tool's stand-ins submit under."""

    def __init__(self, source: QuerySource, first_batch: int, name: str | None = None) -> None:
        self._source, self._next_batch, self._name = source, first_batch, name

    def added_to(self, scope: IdSet) -> IdSet:
        """`scope` itself if no job has been submitted since the last call."""
        found = IdSet()
        for batch in (view.batch for view in batch_views(self._source, self._next_batch)):
            match batch.submitter:
                case int(job) if job in scope or job in found:
                    found.update(batch.ids)
                case str(name) if name == self._name:
                    found.update(batch.ids)
            self._next_batch = batch.id + 1
        return scope | found if found else scope


def submitted_earlier(client: Client, ids: IdSet) -> IdSet:
    """What these jobs have submitted, however indirectly, for a resume that does not run them again.

    Only a job's last attempt counts, and none if it is queued, since each attempt submits its jobs anew.
    """

    @cache
    def last_began(job: int) -> float | None:
        records = client.jobs([job], state=[state.label for state in PRESENT - QUEUED])
        return next((record.attempts[-1].matched_at for record in records if record.attempts), None)

    found = IdSet()
    for batch in (view.batch for view in batch_views(client.channel)):
        job = batch.submitter
        if isinstance(job, int) and (job in ids or job in found):
            began = last_began(job)
            if began is not None and began <= batch.created_at:
                found.update(batch.ids)
    return found
