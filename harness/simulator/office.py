"""The shipped matcher, on a real store that lives in memory."""

from typing import TypeVar, cast

from pilotage.core.model.spec import Work
from pilotage.core.protocol.requests import AnyRequest, Query
from pilotage.matcher.events.types import Change
from pilotage.matcher.server.persistence import Persistence
from pilotage.matcher.server.queries import look_up
from pilotage.records import Submission
from pilotage.store.db import database
from pilotage.submit.resume.terms import Choice, Terms
from pilotage.submit.submission import submit

T = TypeVar("T")


class Office(Persistence):
    def __init__(self, pilot_timeout: float | None, now: float) -> None:
        # Gangs' ports derive from the store's name, and a seed must replay.
        super().__init__(database.in_memory("simulated"), pilot_timeout, now)
        self.now = now

    def restart(self) -> None:
        """Whatever was not committed is forgotten."""
        self.load(self.now, [])
        self.commit()

    def call(self, request: AnyRequest, kind: type[T]) -> T:
        if not isinstance(request, Change):
            return cast(T, look_up(self.machine, cast(Query, request), None, self.now))
        answer = self.machine.handle(request, self.now)
        self.commit()
        return cast(T, answer)

    def read(self, query: Query, kind: type[T]) -> T:
        return self.call(query, kind)

    def submit(self, work: Work, resume: bool = False, limit: int | None = None) -> Submission:
        return submit(
            self, work, Terms({b"PATH": b"/bin"}, b"/state", Choice.REDO if resume else None, limit)
        )
