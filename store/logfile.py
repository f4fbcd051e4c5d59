"""The matcher's and the pilots' logs: plain lines, in two files of bounded size."""

import logging
import logging.handlers
import queue
import threading
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path

from pilotage.store.folder import open_private

MAX_BYTES = 2 * 2**20
_MOST_WAITING = 10_000
_FLUSH_SECONDS = 2.0


class _RotatingFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=open_private)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """A full disk or a missing folder must not stop the work that the log describes."""
        stream, self.stream = self.stream, None  # A stale handle stays so, and the next line opens the file.
        if stream is not None:
            with suppress(OSError):
                stream.close()

    def close(self) -> None:
        """Every line is flushed as it is written, and the exit must not wait for a folder that hangs."""

    def acquire(self) -> None:
        """Only one thread writes, and the exit would wait for its lock."""

    release = acquire


class _ThreadedHandler(logging.Handler):
    """Hands the lines to a thread, since the folder can hang."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._file = _RotatingFile(path, maxBytes=MAX_BYTES, backupCount=1, delay=True)
        self._waiting: queue.Queue[logging.LogRecord | threading.Event] = queue.Queue(_MOST_WAITING)
        threading.Thread(target=self._write, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self._waiting.put_nowait(logging.makeLogRecord({"msg": self.format(record)}))

    def flush(self) -> None:
        with suppress(queue.Full):
            self._waiting.put_nowait(written := threading.Event())
            written.wait(_FLUSH_SECONDS)

    def _write(self) -> None:
        while True:
            entry = self._waiting.get()
            if isinstance(entry, threading.Event):
                entry.set()
            else:
                self._file.emit(entry)


def open_log(path: Path) -> logging.Logger:
    """Call `flush_log` before the process ends."""
    log = logging.Logger("pilotage")
    handler = _ThreadedHandler(path)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    return log


def flush_log(log: logging.Logger) -> None:
    """Wait, for a short while, until all lines so far are written."""
    for handler in log.handlers:
        handler.flush()
