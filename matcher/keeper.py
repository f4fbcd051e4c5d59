"""Keeps the state machine and the store in step.

When a commit fails, memory is ahead of the disk, and nobody has been told. So the machine is thrown
away and read anew, exactly as after a restart: pilots repeat what was not acknowledged.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from pilotage.core.requests import Attach
from pilotage.matcher.machine import Matcher
from pilotage.matcher.provision.provisioner import Provisioner
from pilotage.store import database
from pilotage.store.archive import Archive
from pilotage.store.changes import NO_CHANGES, Changes
from pilotage.store.commit import commit
from pilotage.store.folder import StateFolder
from pilotage.store.queries import Queries


class Keeper:
    machine: Matcher
    queries: Queries
    provisioner: Provisioner

    def __init__(self, connection: sqlite3.Connection, pilot_timeout: float, now: float) -> None:
        self.connection, self.pilot_timeout = connection, pilot_timeout
        self._start = 0
        self.load(now, [])
        self.commit()

    def load(self, now: float, sessions: list[Attach]) -> None:
        archive = Archive(self.connection)
        snapshot = archive.snapshot()
        self._start = snapshot.counters.start = max(snapshot.counters.start, self._start) + 1
        self.machine = Matcher(snapshot, archive, self.pilot_timeout, now)
        self.provisioner = Provisioner(self.machine, archive.fleets(), now)
        self.queries = Queries(archive, snapshot.columns)
        for session in sessions:
            self.machine.sessions.attach(
                Attach(session.session, session.process, session.allocation, session.is_run), now
            )

    def commit(self) -> Changes | None:
        """Returns what was stored, if anything."""
        jobs = self.machine.jobs
        if jobs.changes == NO_CHANGES and not any(column.is_changed for column in jobs.columns.stored_order):
            return None
        changes = jobs.take_changes()
        self._drop_segments(commit(self.connection, changes, jobs.columns))
        return changes

    def _drop_segments(self, names: list[str]) -> None:
        """Only a store in a folder has output beside it."""


class FolderKeeper(Keeper):
    def __init__(self, folder: StateFolder, pilot_timeout: float, now: float) -> None:
        self._folder, path = folder, folder.database
        if not folder.has_store():
            database.create(path)
        else:
            # All that is needed is read first in the mode that cannot write.
            with closing(database.open_to_read(path)) as reader, self.explained():
                database.check_intact(reader, path)
                Archive(reader).snapshot()
        connection = database.open_to_write(path)
        with self.explained():
            super().__init__(connection, pilot_timeout, now)

    @contextmanager
    def explained(self) -> Iterator[None]:
        with database.explained(self._folder.database):
            yield

    def reclaim(self) -> None:
        """Fold the log into the database, so that its space can be used again."""
        with suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA wal_checkpoint(RESTART)")

    def close(self) -> None:
        self.connection.close()

    def _drop_segments(self, names: list[str]) -> None:
        for name in names:
            with suppress(OSError):
                (self._folder.output / name).unlink()
