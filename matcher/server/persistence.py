"""Keeps the state machine and the store in step.

When a commit fails, memory is ahead of the disk, and nobody has been told. So the machine is thrown
away and read anew, exactly as after a restart: pilots repeat what was not acknowledged.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pilotage.core.errors import FolderUnavailableError, StoreError
from pilotage.core.protocol.requests import Attach
from pilotage.matcher.machine import Matcher
from pilotage.store.db import database
from pilotage.store.db.archive import Archive
from pilotage.store.db.changes import Changes
from pilotage.store.db.commit import commit
from pilotage.store.db.copying import move_to_copy
from pilotage.store.db.diagnosis import Diagnosis
from pilotage.store.faults import StoreUnwritableError
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import Ownership, OwnershipLostError


class Keeper:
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

    def commit(self) -> Changes | None:
        """Returns what was stored, if anything."""
        if changes := self.machine.take_changes():
            self._settle(commit(self.connection, changes))
        return changes

    def _settle(self, unused_segments: list[str]) -> None:
        """Only a store in a folder has an owner, and output beside it."""


class FolderKeeper(Keeper):
    def __init__(self, folder: StateFolder, ownership: Ownership, pilot_timeout: float | None) -> None:
        """Nothing is read until `open`."""
        self._folder, self.ownership, self.pilot_timeout = folder, ownership, pilot_timeout
        self._diagnosis = Diagnosis(folder.database, ownership.private)
        self._start, self.is_open = 0, False

    def prepare(self) -> None:
        """Make sure of a sound store that no earlier matcher can write."""
        store, ownership = self._folder.database, self.ownership
        with self.diagnosed():
            marks = ownership.finish_evictions()
            if not self._folder.has_store():
                database.create(store, ownership)
            elif marks:
                move_to_copy(store, ownership)
            else:
                database.check(store, ownership.confirm)
            for mark in marks:
                ownership.remove(mark)

    def open(self, sessions: list[Attach]) -> None:
        """Also after an I/O error, which can leave an open file useless for good."""
        self.ownership.confirm()
        self.close()
        with self.diagnosed():
            self.connection = database.open_to_write(self._folder.database, self.ownership.confirm)
            self.is_open = True
            self.load(time.time(), sessions)
            self.commit()

    @contextmanager
    def diagnosed(self) -> Iterator[None]:
        """The store's failures leave this as what they turn out to be."""
        try:
            with database.explained(self._folder.database):
                yield
        except OwnershipLostError:
            raise
        except StoreError as error:
            verdict = self._diagnosis.verdict(error)
            with suppress(FolderUnavailableError, StoreUnwritableError):
                self.ownership.confirm()
            raise verdict from None

    def reclaim(self) -> None:
        """Fold the log into the database, so that its space can be used again."""
        with suppress(sqlite3.DatabaseError):
            self.connection.execute("PRAGMA wal_checkpoint(RESTART)")

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.connection.close()

    def _settle(self, unused_segments: list[str]) -> None:
        # A successor copies the store after it has evicted this matcher, so it has all that came before this.
        self.ownership.confirm()
        for name in unused_segments:
            with suppress(OSError):
                (self._folder.output / name).unlink()
