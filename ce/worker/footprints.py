"""Taking a job's footprint, in the worker's file thread."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from pilotage.ce.worker.file_thread import FileThread
from pilotage.core.errors import is_passing
from pilotage.core.footprint.subject import FootprintSpec
from pilotage.core.results import Footprint

if TYPE_CHECKING:
    from pilotage.core.footprint.taking import FootprintTaker

_RETRY_SECONDS = 0.25


class FootprintWatch:
    """Examines a job's files before it starts, which begins at once, and again after it has ended."""

    def __init__(
        self, thread: FileThread, subject: FootprintSpec, env: Mapping[bytes, bytes], own: Collection[bytes]
    ) -> None:
        self._thread = thread
        self._taker: FootprintTaker | None = None
        self._footprint: Footprint | None = None
        self.is_busy = self.is_finishing = False
        self.error: Exception | None = None
        self._start(lambda: self._begin(subject, env, own))

    def finish(self, written: threading.Event | None) -> None:
        """Examine them again, once the job's redirected output has been `written`."""
        self.is_finishing = True
        self._start(lambda: self._end(written))

    def give_up(self) -> None:
        self.is_finishing = True
        if self.is_busy:
            self._thread.abandon()
            self.is_busy = False

    @property
    def record(self) -> Footprint | None:
        return self._footprint or (self._taker.unfinished() if self._taker else None)

    @property
    def unmade(self) -> list[bytes]:
        return self._taker.unmade if self._taker else []

    def _start(self, look: Callable[[], None]) -> None:
        def step() -> None:
            while self.is_busy:
                try:
                    look()
                except Exception as error:
                    if is_passing(error):
                        time.sleep(_RETRY_SECONDS)
                        continue
                    self.error = error
                self.is_busy = False

        self.is_busy = True
        try:
            self._thread.run(step)
        except RuntimeError as error:  # The user's limit on processes counts threads too.
            self.error, self.is_busy = error, False

    def _begin(self, subject: FootprintSpec, env: Mapping[bytes, bytes], own: Collection[bytes]) -> None:
        # A worker of trivial jobs is spared this import.
        from pilotage.core.footprint.taking import FootprintTaker

        self._taker = FootprintTaker(subject, env, own)

    def _end(self, written: threading.Event | None) -> None:
        if written is not None:
            written.wait()
        self._footprint = self._taker.finish() if self._taker else None
