"""Prints finished jobs' output from a thread, so that a slow reader never holds up the run."""

import threading
from collections import deque
from collections.abc import Callable

from pilotage.core.errors import PilotageError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.rows import AttemptRow
from pilotage.core.output import STDERR
from pilotage.store.folder import StateFolder
from pilotage.store.output.segment_reader import SegmentReader

_MOST_QUEUED = 5000


class OutputPrinter:
    def __init__(self, folder: StateFolder, write: Callable[[bytes, bool], None]) -> None:
        self._folder, self._write = folder, write
        self._queue: deque[AttemptRow] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self.stdout_only = IdSet()
        self.error: OSError | PilotageError | None = None
        threading.Thread(target=self._print_all, name="output", daemon=True).start()

    @property
    def is_behind(self) -> bool:
        return len(self._queue) > _MOST_QUEUED

    def add(self, attempts: list[AttemptRow]) -> None:
        if attempts:
            with self._changed:
                self._queue += attempts
                self._changed.notify_all()

    def wait(self, timeout: float) -> bool:
        """Whether all has been printed."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._queue, timeout)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _print_all(self) -> None:
        with SegmentReader(self._folder.output) as segments:
            while (attempt := self._next()) is not None:
                try:
                    for frame in segments.frames(attempt):
                        is_stderr = frame.stream.startswith(STDERR)
                        if not (is_stderr and attempt.job in self.stdout_only):
                            self._write(segments.data(attempt, frame), is_stderr)
                except (OSError, PilotageError) as error:
                    self.error = error
                    return
                with self._changed:
                    self._queue.popleft()
                    if not self._queue:
                        self._changed.notify_all()

    def _next(self) -> AttemptRow | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            return None if self._closed else self._queue[0]
