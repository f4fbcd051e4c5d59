"""Reading the answers that come a page at a time."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

from pilotage.core.model.ids import IdSet, Spans
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import BatchView, JobPage, PilotView, Selector

T = TypeVar("T")


class QuerySource(Protocol):
    """Answers queries, from a live matcher or from a state folder at rest."""

    def read(self, query: requests.Query, kind: type[T]) -> T: ...


def selected_ids(source: QuerySource, jobs: Selector) -> IdSet:
    found = IdSet()
    while page := source.read(requests.Select(jobs, found.last() + 1 if found else 0), Spans):
        for start, stop in page:
            found.add(start, stop)
    return found


def job_pages(source: QuerySource, jobs: Selector) -> Iterator[JobPage]:
    start: int | None = 0
    while start is not None:
        page: JobPage = source.read(requests.ListJobs(jobs, start), JobPage)
        yield page
        start = page.next


def batch_views(source: QuerySource) -> Iterator[BatchView]:
    start = 0
    while page := source.read(requests.ListBatches(start), list[BatchView]):
        yield from page
        start = page[-1].batch.id + 1


def pilot_views(source: QuerySource) -> Iterator[PilotView]:
    skip = 0
    while page := source.read(requests.ListPilots(skip), list[PilotView]):
        yield from page
        skip += len(page)
