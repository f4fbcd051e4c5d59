"""The matcher's own files in the state folder: the store, the claim on the folder, and the summary."""

import sqlite3
from contextlib import suppress
from typing import Protocol

from pilotage.core.errors import StoreError
from pilotage.store.db import database
from pilotage.store.db.copying import move_to_copy
from pilotage.store.db.diagnosis import Diagnosis
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import Ownership


class Storage(Protocol):
    """Any of these calls can hang or fail."""

    folder: StateFolder
    """The loop uses it only to name files in its messages."""

    @property
    def confirmed_at(self) -> float: ...
    def confirm(self) -> None:
        """Raises unless the folder is still this matcher's."""

    def connect(self) -> sqlite3.Connection: ...
    def diagnose(self, error: StoreError) -> StoreError:
        """Returns the error to act on."""

    def delete_segment(self, name: str) -> None: ...
    def write_summary(self, content: bytes) -> None: ...


class FolderStorage:
    """The storage in a real state folder."""

    def __init__(self, folder: StateFolder, ownership: Ownership) -> None:
        self.folder, self._ownership = folder, ownership
        self._diagnosis = Diagnosis(folder.database, ownership.private)

    def prepare(self) -> None:
        """Make sure of a sound store that no earlier matcher can write."""
        store, ownership = self.folder.database, self._ownership
        marks = ownership.finish_evictions()
        if not self.folder.has_store():
            database.create(store, ownership)
        elif marks:
            move_to_copy(store, ownership)
        else:
            database.check(store, ownership.confirm)
        for mark in marks:
            ownership.remove(mark)

    @property
    def confirmed_at(self) -> float:
        return self._ownership.confirmed_at

    def confirm(self) -> None:
        self._ownership.confirm()

    def connect(self) -> sqlite3.Connection:
        return database.open_to_write(self.folder.database, self.confirm)

    def diagnose(self, error: StoreError) -> StoreError:
        return self._diagnosis.verdict(error)

    def delete_segment(self, name: str) -> None:
        with suppress(OSError):
            (self.folder.output / name).unlink()

    def write_summary(self, content: bytes) -> None:
        self._ownership.publish(self.folder.summary, content)
