"""The second channel between the matcher and its pilots: leases and the spool, in the state folder."""

from pathlib import Path
from typing import Protocol

from pilotage.core.protocol.messages import AttemptKey, Report
from pilotage.core.results import KeyedResult
from pilotage.store.folder import StateFolder
from pilotage.store.leases import LeaseFolder
from pilotage.store.result_spool import ResultSpool
from pilotage.store.spool import SpoolContents, spool_report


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

    def renew_lease(self, pilot: str) -> list[AttemptKey] | None:
        lease = LeaseFolder(self._folder, pilot)
        return lease.cancels() if lease.renew() else None

    def revoke_lease(self, pilot: str) -> None:
        LeaseFolder(self._folder, pilot).revoke()

    def leave_cancels(self, pilot: str, keys: list[AttemptKey]) -> None:
        LeaseFolder(self._folder, pilot).leave_cancels(keys)

    def spool_results(self, pilot: str, results: list[KeyedResult]) -> None:
        ResultSpool(str(self._folder.spool), pilot).keep(results)

    def spool_report(self, report: Report) -> None:
        spool_report(self._folder, report)

    def read_spool(self) -> SpoolContents:
        contents = SpoolContents()
        contents.read(self._folder)
        return contents

    def delete_spooled(self, path: Path) -> None:
        path.unlink(missing_ok=True)
