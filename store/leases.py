"""Pilots' leases in the state folder: one folder each, in which a pilot can make names until it is gone.

NFS caches what is read, so every proof here is a `mkdir`, which the server itself answers.
"""

import os
import shutil
from contextlib import suppress

from pilotage.core.protocol.messages import AttemptKey
from pilotage.store.folder import StateFolder, read_json, write_json


class LeaseFolder:
    def __init__(self, state: StateFolder, pilot: str) -> None:
        self._path = state.leases / pilot
        self._cancels = self._path / "cancelled.json"

    def create(self) -> None:
        self._path.mkdir(mode=0o700, exist_ok=True)

    def renew(self) -> bool:
        """False if it was revoked. It is then made again, for use once the matcher has heard the pilot."""
        proof = self._path / os.urandom(6).hex()
        try:
            proof.mkdir()
        except FileNotFoundError:
            with suppress(OSError):
                self.create()
            return False
        with suppress(OSError):
            proof.rmdir()
        return True

    def revoke(self) -> None:
        """No renewal succeeds after this has returned. Raises OSError if that is not certain."""
        with suppress(OSError):  # This clears a cached "no such folder".
            self._path.mkdir()
        try:
            shutil.rmtree(self._path)
        except FileNotFoundError:
            if self._path.exists():  # Only a renewal in it had gone.
                raise

    def leave_cancels(self, keys: list[AttemptKey]) -> None:
        write_json(self._cancels, keys)

    def cancels(self) -> list[AttemptKey]:
        return read_json(self._cancels, list[AttemptKey]) or []
