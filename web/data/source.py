"""Reading a state folder at a pace that leaves the matcher time: it cannot match while it answers."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from pilotage.client import Client
from pilotage.connection.paging import job_pages
from pilotage.core.errors import InputError
from pilotage.core.model.ids import Span
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import BLOCK, JobPage, Selector

T = TypeVar("T")
_REST_PER_SECOND = 4
_LONGEST_REST = 0.25


def span_of(block: int) -> Span:
    return block * BLOCK, (block + 1) * BLOCK


class ThrottledSource:
    """Answers queries, with a pause after each that went to a busy matcher."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.matcher_is_busy = True
        self._rested_at = 0.0

    def read(self, query: requests.Query, kind: type[T]) -> T:
        """Leaves a matcher that has work at least four fifths of its time."""
        time.sleep(max(self._rested_at - time.monotonic(), 0))
        start = time.monotonic()
        answer = self.client.channel.read(query, kind)
        if self.matcher_is_busy and not self.client.stale:
            now = time.monotonic()
            self._rested_at = now + min((now - start) * _REST_PER_SECOND, _LONGEST_REST)
        return answer

    def pages(self, block: int) -> Iterator[JobPage]:
        with suppress(InputError):  # Its jobs have just been forgotten.
            yield from job_pages(self, Selector([span_of(block)]))
