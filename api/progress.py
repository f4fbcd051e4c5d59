"""How far some jobs have come, and noticing when they come no further."""

import time
from typing import TYPE_CHECKING

from msgspec import Struct

from pilotage.core.ids import IdSet
from pilotage.core.requests import Selector
from pilotage.core.states import UNFINISHED, State

if TYPE_CHECKING:
    from pilotage.client import Client

STALL_SECONDS = 60.0


class Progress(Struct, frozen=True):
    counts: dict[str, int]
    """By state, as in `status`."""
    seconds: float
    """Since the waiting began."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def unfinished(self) -> int:
        return sum(self.counts[state.label] for state in UNFINISHED)

    @property
    def all_done(self) -> bool:
        return self.counts[State.DONE.label] == self.total


class StallWatch:
    """Explains, once for each standstill, why the first waiting job waits."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._counts: dict[str, int] | None = None
        self._due: float | None = None

    def check(self, progress: Progress, ids: IdSet) -> str | None:
        if progress.counts != self._counts:
            self._counts, self._due = progress.counts, time.monotonic() + STALL_SECONDS
        if self._due is None or time.monotonic() < self._due:
            return None
        self._due = None
        for state in (State.WAITING, State.BLOCKED, State.MATCHED):
            if waiting := self._client.select(Selector(ids.spans(), states=frozenset({state}))):
                return f"Nothing has moved for a minute. {self._client.why(waiting.first())}"
        return None
