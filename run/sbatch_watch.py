"""The jobs that a run's own jobs, or its tool, submit with `sbatch`. They belong to the run too."""

from pilotage.connection.paging import QuerySource
from pilotage.core.model.ids import IdSet
from pilotage.core.protocol import requests


class SbatchWatch:
    """Looks through the batches from `first_batch` on. `name` is what a tool's stand-ins submit under."""

    def __init__(self, source: QuerySource, first_batch: int, name: str | None = None) -> None:
        self._source, self._next_batch, self._name = source, first_batch, name

    def added_to(self, scope: IdSet) -> IdSet:
        """`scope` itself if no job has been submitted since the last call."""
        found = IdSet()
        while page := self._source.read(requests.ListBatches(self._next_batch), list[requests.BatchView]):
            for batch in (view.batch for view in page):
                match batch.submitter:
                    case int(job) if job in scope or job in found:
                        found.update(batch.ids)
                    case str(name) if name == self._name:
                        found.update(batch.ids)
            self._next_batch = page[-1].batch.id + 1
        return scope | found if found else scope
