"""Answering a query straight from the store, with no lock: a read counts if the store did not change."""

import os
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

from pilotage.core.errors import FolderUnavailableError, StoreError
from pilotage.core.protocol import requests
from pilotage.store.db import database
from pilotage.store.db.archive import Archive
from pilotage.store.db.columns import JobColumns
from pilotage.store.db.copying import copy_store, version_of
from pilotage.store.db.diagnosis import Diagnosis
from pilotage.store.folder import StateFolder
from pilotage.store.queries.answers import Queries


class StoreReader:
    """Caches what it has read while the store is unchanged, since a long listing asks page by page."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder, self._turn = folder, threading.Lock()
        self._diagnosis = Diagnosis(folder.database)
        self._version: object = None
        self._columns: JobColumns | None = None
        self._copy: sqlite3.Connection | None = None

    def answer(self, query: requests.Query) -> object:
        if not self._folder.has_store():
            with closing(database.in_memory()) as empty:
                return Queries(Archive(empty), JobColumns()).answer(query)
        with self._turn:
            try:
                with database.explained(self._folder.database):
                    return self._read_unchanged(query)
            except StoreError as error:
                self.close()
                raise self._diagnosis.verdict(error) from None

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
        self._version = self._columns = self._copy = None

    def _read_unchanged(self, query: requests.Query) -> object:
        path, version = self._look()
        if version != self._version:
            self.close()
            self._version = version
        try:
            return self._read(path, query)
        finally:
            if self._look() != (path, version):  # Whatever was read may be torn, and so may an error be.
                raise FolderUnavailableError(f"the store in {self._folder} changed while it was read")

    def _look(self) -> tuple[Path, object]:
        """A file's time may count whole seconds, but every matcher also writes an access file of its own."""
        path = database.resolve(self._folder.database)
        return path, (version_of(path), self._folder.read_access())

    def _read(self, path: Path, query: requests.Query) -> object:
        if self._copy is None and database.has_log(path):
            self._copy = self._open_copy(path)
        connection = self._copy or database.open_at_rest(path, self._folder.database)
        try:
            archive = Archive(connection)
            self._columns = self._columns or archive.columns()
            return Queries(archive, self._columns).answer(query)
        finally:
            if connection is not self._copy:
                connection.close()

    def _open_copy(self, path: Path) -> sqlite3.Connection:
        """Even read-only, SQLite may create or delete a log that it opens, perhaps under a new matcher."""
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="pilotage-store-") as temporary:
            copy_store(path, copy := Path(os.path.abspath(temporary), path.name))
            return database.open_at_rest(copy, self._folder.database)
