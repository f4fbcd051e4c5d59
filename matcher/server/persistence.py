"""Keeps the state machine and the store in step."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pilotage.core.errors import FolderUnavailableError, StoreError
from pilotage.core.process.clock import Clock
from pilotage.core.protocol.requests import Attach
from pilotage.matcher.machine import Matcher
from pilotage.matcher.server.storage import Storage
from pilotage.store.db import database
from pilotage.store.db.archive import Archive
from pilotage.store.db.changes import StoreChanges
from pilotage.store.db.commit import commit
from pilotage.store.faults import StoreUnwritableError
from pilotage.store.ownership import OwnershipLostError


class Persistence:
    """The state machine, and the connection that it is loaded from and committed to."""

    machine: Matcher

    def __init__(self, connection: sqlite3.Connection, pilot_timeout: float | None, now: float) -> None:
        self.connection, self.pilot_timeout = connection, pilot_timeout
        self._start = 0
        self.load(now, [])
        self.commit()

    def load(self, now: float, sessions: list[Attach]) -> None:
        archive = Archive(self.connection)
        snapshot = archive.snapshot()
        self._start = snapshot.counters.start = max(snapshot.counters.start, self._start) + 1
        self.machine = Matcher(snapshot, archive, self.pilot_timeout, now)
        for session in sessions:
            self.machine.handle(
                Attach(session.session, session.process, session.allocation, session.is_run), now
            )

    def commit(self) -> StoreChanges | None:
        """Returns what was stored, if anything."""
        if changes := self.machine.take_changes():
            self._write(changes)
        return changes

    def _write(self, changes: StoreChanges) -> None:
        commit(self.connection, changes)


class FolderPersistence(Persistence):
    """Persistence in a state folder, which can fail for a while or be taken over."""

    def __init__(self, storage: Storage, pilot_timeout: float | None) -> None:
        """Nothing is read until `open`."""
        self.storage, self.pilot_timeout = storage, pilot_timeout
        self._start, self.is_open = 0, False

    def open(self, clock: Clock, sessions: list[Attach]) -> None:
        """Called again after an I/O error, which can leave an open file useless for good."""
        self.storage.confirm()
        self.close()
        with self.diagnosed():
            self.connection = self.storage.connect()
            self.is_open = True
            self.load(clock.time(), sessions)
            self.commit()

    @contextmanager
    def diagnosed(self) -> Iterator[None]:
        """Raises each failure of the store as the error that it turns out to be."""
        try:
            with database.explained(self.storage.folder.database):
                yield
        except OwnershipLostError:
            raise
        except StoreError as error:
            verdict = self.storage.diagnose(error)
            with suppress(FolderUnavailableError, StoreUnwritableError):
                self.storage.confirm()
            raise verdict from None

    def reclaim(self) -> None:
        """Fold the log into the database, so that its space can be used again."""
        with suppress(sqlite3.DatabaseError):
            self.connection.execute("PRAGMA wal_checkpoint(RESTART)")

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.connection.close()

    def _write(self, changes: StoreChanges) -> None:
        unused_segments = commit(self.connection, changes)
        # A successor copies the store after it has evicted this matcher, so it has all that came before this.
        self.storage.confirm()
        for name in unused_segments:
            self.storage.delete_segment(name)
