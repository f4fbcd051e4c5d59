"""A real SQLite store in memory, with the faults of one in a state folder."""

import errno
import sqlite3
from collections.abc import Callable
from functools import cache
from typing import Any

from pilotage.core.errors import StoreError
from pilotage.harness.simulator.stand_ins.folder import FakeFolder, FakePilotFiles, os_error
from pilotage.store.db import database
from pilotage.store.faults import folder_error
from pilotage.store.folder import StateFolder


@cache
def _empty_store() -> sqlite3.Connection:
    # Gangs' ports derive from the store's name, and a seed must replay.
    return database.in_memory("simulated")


def _error(code: int) -> sqlite3.OperationalError:
    error = sqlite3.OperationalError("disk is full" if code == sqlite3.SQLITE_FULL else "disk I/O error")
    error.sqlite_errorcode = code
    return error


class _FaultyConnection(sqlite3.Connection):
    """Hands reads and commits to the storage, and keeps its data when it is closed."""

    storage: "FakeStorage"

    def execute(self, statement: str, values: Any = (), /) -> sqlite3.Cursor:
        if statement == "COMMIT":
            self.storage.commit()
            return self.cursor()
        if statement.startswith("SELECT"):
            self.storage.read()
        return super().execute(statement, values)

    def close(self) -> None:
        pass


class FakeStorage:
    """The matcher's storage. It outlives each matcher."""

    def __init__(self, folder: FakeFolder, files: FakePilotFiles, on_commit: Callable[[], None]) -> None:
        self.folder: StateFolder = folder
        self._folder, self._timeline, self._files, self._on_commit = folder, folder.timeline, files, on_commit
        self.confirmed_at = 0.0
        self.is_checking = False
        """The simulator's own reads never fail."""
        self._connection = sqlite3.connect(":memory:", factory=_FaultyConnection, isolation_level=None)
        self._connection.storage = self
        _empty_store().backup(self._connection)

    def confirm(self) -> None:
        began = self._timeline.now
        try:
            self._files.call("confirmation of its claim", 0.3)
        except OSError as error:
            raise folder_error(f"cannot write in the state folder {self.folder}", error) from None
        self.confirmed_at = began

    def connect(self) -> sqlite3.Connection:
        self._files.call("opening of the store")
        return self._connection

    def diagnose(self, error: StoreError) -> StoreError:
        if self._folder.is_full and not isinstance(error, database.NotStoredError):
            return folder_error("cannot use the store", os_error(errno.EDQUOT))
        return error

    def delete_segment(self, name: str) -> None:
        """Simulated payloads have no output."""

    def write_summary(self, content: bytes) -> None:
        self._files.call("write of the summary")

    def read(self) -> None:
        if not self.is_checking and self._files.fails("read of the store", 0.1):
            raise _error(sqlite3.SQLITE_IOERR_READ)

    def commit(self) -> None:
        """A write that fails stores nothing. After a sync that fails, the transaction may be there."""
        fails, is_full = self._files.fails("commit"), self._folder.is_full
        if not (fails or is_full):
            return self._store()
        if is_full:
            self._timeline.reach("a commit meets a full disk")
        if self._timeline.chance(0.7):
            raise _error(sqlite3.SQLITE_FULL if is_full else sqlite3.SQLITE_IOERR_WRITE)
        if self._timeline.chance(0.5):
            self._timeline.reach("a commit that failed is stored")
            self._store()
        raise _error(sqlite3.SQLITE_IOERR_FSYNC)

    def _store(self) -> None:
        self._connection.commit()
        self._on_commit()

    def discard(self) -> None:
        sqlite3.Connection.close(self._connection)
