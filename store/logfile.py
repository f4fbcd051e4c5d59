"""The matcher's and the pilots' logs: plain lines, in two files of bounded size."""

import logging
import logging.handlers
from io import TextIOWrapper
from pathlib import Path

from pilotage.store.folder import open_private

MAX_BYTES = 2 * 2**20


class _Handler(logging.handlers.RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=open_private)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """A full disk or a missing folder must not stop the work that the log describes."""


def open_log(path: Path) -> logging.Logger:
    log = logging.Logger("pilotage")
    handler = _Handler(path, maxBytes=MAX_BYTES, backupCount=1, delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    return log
