"""Taking a job's footprint in a thread, so that a file system that hangs stops no deadline and no kill."""

import os
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from pilotage.ce.loop import Loop
from pilotage.core.footprint.subject import Subject
from pilotage.core.results import Footprint

if TYPE_CHECKING:
    from pilotage.core.footprint.taking import Taking

Step = Callable[[], None]


class FileThread:
    """Runs one worker's steps in turn, and has its loop call back after each."""

    def __init__(self, loop: Loop, on_step: Step) -> None:
        self._on_step, self._cpus = on_step, os.sched_getaffinity(0)
        self._steps: SimpleQueue[Step | None] | None = None
        self._wake_up, self._waker = os.pipe()
        loop.watch(self._wake_up, self._call_back)

    def run(self, step: Step) -> None:
        if self._steps is None:
            steps: SimpleQueue[Step | None] = SimpleQueue()
            threading.Thread(target=self._work, args=(steps,), daemon=True).start()
            self._steps = steps
        self._steps.put(step)

    def abandon(self) -> None:
        """It may be stuck, so the next step gets a new thread."""
        if self._steps is not None:
            self._steps.put(None)
            self._steps = None

    def _work(self, steps: "SimpleQueue[Step | None]") -> None:
        with suppress(OSError):
            os.sched_setaffinity(0, self._cpus)  # It would otherwise stay on the CPUs of the first job.
        for step in iter(steps.get, None):
            step()
            os.write(self._waker, b".")

    def _call_back(self) -> None:
        os.read(self._wake_up, 64)
        self._on_step()


class Looks:
    """The two looks at one job's files. Making one starts the first."""

    def __init__(
        self, thread: FileThread, subject: Subject, env: Mapping[bytes, bytes], own: Collection[bytes]
    ) -> None:
        self._thread = thread
        self._taking: Taking | None = None
        self._footprint: Footprint | None = None
        self.is_busy = self.is_finishing = False
        self.error: Exception | None = None
        self._start(lambda: self._begin(subject, env, own))

    def finish(self, written: threading.Event | None) -> None:
        """Start the second, once the job's redirected output has been `written`."""
        self.is_finishing = True
        self._start(lambda: self._end(written))

    def give_up(self) -> None:
        self.is_finishing = True
        if self.is_busy:
            self._thread.abandon()
            self.is_busy = False

    @property
    def footprint(self) -> Footprint | None:
        return self._footprint or (self._taking.unfinished() if self._taking else None)

    def _start(self, look: Step) -> None:
        def step() -> None:
            try:
                look()
            except Exception as error:
                self.error = error
            self.is_busy = False

        self.is_busy = True
        try:
            self._thread.run(step)
        except RuntimeError as error:  # The user's limit on processes counts threads too.
            self.error, self.is_busy = error, False

    def _begin(self, subject: Subject, env: Mapping[bytes, bytes], own: Collection[bytes]) -> None:
        from pilotage.core.footprint.taking import Taking  # A worker of trivial jobs is spared this import.

        self._taking = Taking(subject, env, own)

    def _end(self, written: threading.Event | None) -> None:
        if written is not None:
            written.wait()
        self._footprint = self._taking.finish() if self._taking else None
