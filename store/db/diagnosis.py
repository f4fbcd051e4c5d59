"""Finding out what is behind one of SQLite's errors, since it does not pass on the errno."""

import os
import time
from contextlib import suppress
from pathlib import Path

from pilotage.core.errors import FolderUnavailableError, StoreError
from pilotage.core.text import printable
from pilotage.store.db.database import log_of
from pilotage.store.faults import StoreDamagedError, folder_error

_TIMES_SEEN = 3
_RESET_SECONDS = 10.0


class Diagnosis:
    """Tells damage to the store from a folder that fails for a while, or is full."""

    def __init__(self, store: Path, drafts: Path | None = None) -> None:
        """A writer gives a directory in which to try a write."""
        self._store, self._drafts = store, drafts
        self._times, self._seen_at = 0, 0.0

    def verdict(self, error: StoreError) -> StoreError:
        """The error to act on. After a `FolderUnavailableError`, open the store anew and try again."""
        try:
            if isinstance(error, StoreDamagedError):
                return self._confirm_damage(error)
            if isinstance(error, FolderUnavailableError):
                self._try_access()
        except OSError as cause:
            self._times = 0
            return folder_error(f"cannot use the store {printable(str(self._store))}", cause)
        return error

    def _confirm_damage(self, error: StoreDamagedError) -> StoreError:
        """Damage is what shows again and again while every byte of the store can be read."""
        if time.monotonic() - self._seen_at > _RESET_SECONDS:
            self._times = 0
        for path in self._files():
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                while file.read(2**20):
                    pass
        self._times, self._seen_at = self._times + 1, time.monotonic()
        if self._times >= _TIMES_SEEN:
            return error
        return FolderUnavailableError(f"a read of the store {printable(str(self._store))} went wrong")

    def _try_access(self) -> None:
        size = 0
        for path in self._files():
            with suppress(FileNotFoundError), open(path, "r+b" if self._drafts else "rb", 0) as file:
                file.read(1)
                size = max(size, file.seek(0, os.SEEK_END))
        if self._drafts is not None:
            trial = self._drafts / "trial"
            try:
                with open(trial, "wb", buffering=0) as file:
                    os.pwrite(file.fileno(), bytes(2**18), size)  # That far in, to meet a size limit too.
                    os.fsync(file.fileno())
            finally:
                trial.unlink(missing_ok=True)

    def _files(self) -> tuple[Path, Path]:
        return (real := Path(os.path.realpath(self._store))), log_of(real)
