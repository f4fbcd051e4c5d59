"""The shipped matcher and its desk, on a real store that lives in memory."""

from typing import TypeVar, cast

from pilotage.core.requests import AnyRequest
from pilotage.core.spec import Work
from pilotage.matcher.desk import Change, Desk, Lookup
from pilotage.matcher.keeper import Keeper
from pilotage.matcher.machine import Matcher
from pilotage.matcher.provision.provisioner import Provisioner
from pilotage.records import Submission
from pilotage.store import database
from pilotage.store.archive import Archive
from pilotage.store.changes import NO_CHANGES, Changes
from pilotage.store.commit import commit
from pilotage.store.queries import Queries
from pilotage.submission import submit

T = TypeVar("T")


class Office:
    machine: Matcher
    queries: Queries

    def __init__(self, pilot_timeout: float, now: float) -> None:
        self.connection = database.in_memory()
        self.pilot_timeout, self.now = pilot_timeout, now
        self.restart()

    def restart(self) -> None:
        """Whatever was not committed is forgotten."""
        archive = Archive(self.connection)
        snapshot = archive.snapshot()
        snapshot.counters.start += 1
        snapshot.counters.store = "simulated"  # Gangs' ports derive from it.
        self.machine = Matcher(snapshot, archive, self.pilot_timeout, self.now)
        self.provisioner = Provisioner(self.machine, archive.fleets(), self.now)
        self.queries = Queries(archive, snapshot.columns)
        self._desk = Desk(cast(Keeper, self))
        self.commit()

    def commit(self) -> Changes | None:
        """Returns what was stored, if anything."""
        jobs = self.machine.jobs
        if jobs.changes == NO_CHANGES and not any(column.is_changed for column in jobs.columns.stored_order):
            return None
        changes = jobs.take_changes()
        commit(self.connection, changes, jobs.columns)
        return changes

    def call(self, request: AnyRequest, kind: type[T]) -> T:
        if not isinstance(request, Change):
            return cast(T, self._desk.look_up(cast(Lookup, request), None, self.now))
        answer = self._desk.change(request, self.now)
        self.commit()
        return cast(T, answer)

    def submit(self, work: Work, resume: bool = False, limit: int | None = None) -> Submission:
        return submit(self, work, {b"PATH": b"/bin"}, resume=resume, fresh=False, limit=limit)
