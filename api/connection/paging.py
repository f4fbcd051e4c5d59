"""Reading the answers that come a page at a time."""

import math
from collections.abc import Iterator
from typing import Protocol, TypeVar

from msgspec.structs import replace

from pilotage.core.model.ids import IdSet, Spans
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import BatchView, JobPage, PilotView, Selector
from pilotage.records import BatchRecord, PilotRecord, batch_record, pilot_record

T = TypeVar("T")


class QuerySource(Protocol):
    """Answers queries, from a live matcher or from a state folder at rest."""

    def read(self, query: requests.Query, kind: type[T]) -> T: ...


def selected_ids(source: QuerySource, jobs: Selector, start: int = 0, last: float = math.inf) -> IdSet:
    """From the ID `start` on, and at least as far as `last`."""
    found = IdSet()
    while start <= last and (page := source.read(requests.Select(jobs, start), Spans)):
        for span in page:
            found.add(*span)
        start = found.last() + 1
    return found


def job_pages(source: QuerySource, jobs: Selector) -> Iterator[JobPage]:
    start: int | None = 0
    while start is not None:
        page: JobPage = source.read(requests.ListJobs(jobs, start), JobPage)
        yield page
        start = page.next


def queue_pages(source: QuerySource, query: requests.ListQueue) -> Iterator[requests.QueuePage]:
    """At least one, in ID order."""
    yield (page := source.read(query, requests.QueuePage))
    while page.next is not None:
        yield (page := source.read(replace(query, start=page.next), requests.QueuePage))


def batch_records(source: QuerySource) -> Iterator[BatchRecord]:
    start = 0
    while page := source.read(requests.ListBatches(start), list[BatchView]):
        yield from map(batch_record, page)
        start = page[-1].batch.id + 1


def pilot_records(source: QuerySource) -> Iterator[PilotRecord]:
    skip = 0
    while page := source.read(requests.ListPilots(skip), list[PilotView]):
        yield from map(pilot_record, page)
        skip += len(page)
