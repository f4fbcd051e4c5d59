"""What a pilot's processes leave in the spool, in case the agent never gets to report it.

Workers import this module, so it stays small.
"""

import os
from contextlib import suppress

import msgspec

from pilotage.core.results import KeyedResult, RandomId

SUFFIX = ".results"


class SpooledResults(msgspec.Struct, frozen=True):
    pilot: RandomId
    results: list[KeyedResult] = []
    is_dead: bool = False
    """The agent, its workers and their payloads are all gone."""


class ResultSpool:
    def __init__(self, folder: str, pilot: str) -> None:
        self._folder, self._pilot = folder, pilot

    def keep(self, results: list[KeyedResult]) -> None:
        self._write(SpooledResults(self._pilot, results))

    def announce_death(self) -> None:
        self._write(SpooledResults(self._pilot, is_dead=True))

    def _write(self, spooled: SpooledResults) -> None:
        # Half a file does not decode, so the matcher comes back for it.
        path = os.path.join(self._folder, f"{self._pilot}-{os.urandom(6).hex()}{SUFFIX}")
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(msgspec.msgpack.encode(spooled))
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                os.unlink(path)
            raise
