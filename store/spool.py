"""What pilots leave in the state folder when no matcher is there to acknowledge it."""

from contextlib import suppress
from pathlib import Path

import msgspec

from pilotage.core import wire
from pilotage.core.messages import Report
from pilotage.store.folder import StateFolder, replace_file
from pilotage.store.salvage import SUFFIX, Salvage


def spool_report(folder: StateFolder, report: Report) -> None:
    replace_file(folder.spool / f"{report.pilot}.report", wire.encode(report), durable=True)


def spooled_reports(folder: StateFolder) -> list[tuple[Path, Report]]:
    """The caller deletes each file once its report is committed. An unreadable one is left alone."""
    found = []
    for path in folder.spool.glob("*.report"):
        try:
            found.append((path, wire.Decoder[Report](Report).decode(path.read_bytes())))
        except (OSError, wire.ProtocolError):
            continue
    return found


def spooled_salvage(folder: StateFolder) -> list[tuple[Path, Salvage]]:
    """Like `spooled_reports`."""
    found = []
    for path in folder.spool.glob(f"*{SUFFIX}"):
        with suppress(OSError, msgspec.DecodeError):
            found.append((path, msgspec.msgpack.decode(path.read_bytes(), type=Salvage)))
    return found
