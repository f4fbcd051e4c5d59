"""The second channel between the matcher and its pilots: leases and the spool, in the state folder.

A lease is a folder in which its pilot can make names until it is revoked. NFS caches what is read, so every
proof is a `mkdir`, which the server itself answers. The spool holds what no matcher has acknowledged.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from pilotage.core.errors import is_passing
from pilotage.core.protocol import wire
from pilotage.core.protocol.messages import AttemptKey, Report
from pilotage.core.results import KeyedResult
from pilotage.store.folder import StateFolder, read_json, replace_file, write_json
from pilotage.store.result_spool import SUFFIX, ResultSpool, SpooledResults

_CANCELS = "cancelled.json"
_REPORT_SUFFIX = ".report"
_REPORTS = wire.Decoder[Report](Report)


class SpoolContents(msgspec.Struct):
    """One reading of the spool. The caller deletes each file once what it holds is committed."""

    reports: dict[Path, Report] = {}
    results: dict[Path, SpooledResults] = {}
    unfinished: dict[Path, str] = {}
    """Files that are half written, and the pilot of each."""
    error: OSError | None = None
    """An I/O error, which may have hidden results."""


class PilotFiles(Protocol):
    """Any of these calls can hang, and all but `read_spool` can raise OSError."""

    def renew_lease(self, pilot: str) -> list[AttemptKey] | None:
        """Returns the cancels that were left there, or None if the lease was revoked."""

    def revoke_lease(self, pilot: str) -> None: ...
    def leave_cancels(self, pilot: str, keys: list[AttemptKey]) -> None: ...
    def spool_results(self, pilot: str, results: list[KeyedResult]) -> None: ...
    def spool_report(self, report: Report) -> None: ...
    def read_spool(self) -> SpoolContents: ...
    def delete_spooled(self, path: Path) -> None: ...


class FolderPilotFiles:
    """The pilots' files in a real state folder."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder

    def create_lease(self, pilot: str) -> None:
        with suppress(OSError):  # The next renewal tries again.
            (self._folder.leases / pilot).mkdir(mode=0o700, exist_ok=True)

    def renew_lease(self, pilot: str) -> list[AttemptKey] | None:
        """A lease that was revoked is made again, for use once the matcher has heard the pilot."""
        proof = self._folder.leases / pilot / os.urandom(6).hex()
        try:
            proof.mkdir()
        except FileNotFoundError:
            self.create_lease(pilot)
            return None
        with suppress(OSError):
            proof.rmdir()
        return read_json(proof.with_name(_CANCELS), list[AttemptKey]) or []

    def revoke_lease(self, pilot: str) -> None:
        """No renewal succeeds after this has returned. Raises OSError if that is not certain."""
        lease = self._folder.leases / pilot
        with suppress(OSError):  # This clears a cached "no such folder".
            lease.mkdir()
        try:
            shutil.rmtree(lease)
        except FileNotFoundError:
            if lease.exists():  # Only a renewal in it had gone.
                raise

    def leave_cancels(self, pilot: str, keys: list[AttemptKey]) -> None:
        write_json(self._folder.leases / pilot / _CANCELS, keys)

    def spool_results(self, pilot: str, results: list[KeyedResult]) -> None:
        ResultSpool(str(self._folder.spool), pilot).keep(results)

    def spool_report(self, report: Report) -> None:
        path = self._folder.spool / f"{report.pilot}{_REPORT_SUFFIX}"
        replace_file(path, wire.encode(report), durable=True)

    def read_spool(self) -> SpoolContents:
        contents = SpoolContents()
        try:
            paths = list(self._folder.spool.iterdir())
        except OSError as error:
            return SpoolContents(error=error if is_passing(error) else None)
        for path in paths:
            try:
                if path.suffix == _REPORT_SUFFIX:
                    contents.reports[path] = _REPORTS.decode(path.read_bytes())
                elif path.suffix == SUFFIX:
                    contents.results[path] = msgspec.msgpack.decode(path.read_bytes(), type=SpooledResults)
            except OSError as error:
                if is_passing(error):
                    contents.error = error
            except wire.ProtocolError:
                pass  # It may be of a later version, so it is left alone.
            except msgspec.DecodeError:
                contents.unfinished[path] = path.name.partition("-")[0]
        return contents

    def delete_spooled(self, path: Path) -> None:
        path.unlink(missing_ok=True)
