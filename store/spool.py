"""What pilots leave in the state folder when no matcher is there to acknowledge it."""

import os
from pathlib import Path

import msgspec

from pilotage.core.file_errors import is_passing
from pilotage.core.protocol import wire
from pilotage.core.protocol.messages import Report
from pilotage.store.folder import StateFolder, replace_file
from pilotage.store.result_spool import SUFFIX, SpooledResults

_REPORT_SUFFIX = ".report"
_REPORTS = wire.Decoder[Report](Report)


def spool_report(folder: StateFolder, report: Report) -> None:
    replace_file(folder.spool / f"{report.pilot}{_REPORT_SUFFIX}", wire.encode(report), durable=True)


class SpoolContents:
    """One reading of the spool. The caller deletes each file once what it holds is committed."""

    def __init__(self) -> None:
        self.reports: dict[Path, Report] = {}
        self.results: dict[Path, SpooledResults] = {}
        self.unfinished: dict[Path, str] = {}
        """Files that are half written, and the pilot of each."""
        self.error: OSError | None = None
        """An I/O error, which may have hidden results."""

    def read(self, folder: StateFolder) -> None:
        try:
            names = os.listdir(folder.spool)
        except OSError as error:
            self._note(error)
            return
        for name in names:
            self._read(folder.spool / name)

    def _read(self, path: Path) -> None:
        try:
            if path.suffix == _REPORT_SUFFIX:
                self.reports[path] = _REPORTS.decode(path.read_bytes())
            elif path.suffix == SUFFIX:
                self.results[path] = msgspec.msgpack.decode(path.read_bytes(), type=SpooledResults)
        except OSError as error:
            self._note(error)
        except wire.ProtocolError:
            pass  # It may be of a later version, so it is left alone.
        except msgspec.DecodeError:
            self.unfinished[path] = path.name.partition("-")[0]

    def _note(self, error: OSError) -> None:
        if is_passing(error):
            self.error = error
