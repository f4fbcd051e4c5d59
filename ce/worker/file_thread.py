"""A thread for a worker's calls on a job's files, so that a hang stops no deadline and no kill."""

import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from pilotage.ce.event_loop import Callback, EventLoop


class FileThread:
    """Runs one worker's steps in turn, and has its loop call back after each."""

    def __init__(self, loop: EventLoop, on_step: Callback) -> None:
        self._on_step, self._cpus = on_step, os.sched_getaffinity(0)
        self._steps: SimpleQueue[Callback | None] | None = None
        self._wake_up, self._waker = os.pipe()
        loop.watch(self._wake_up, self._call_back)

    def run(self, step: Callback) -> None:
        if self._steps is None:
            steps: SimpleQueue[Callback | None] = SimpleQueue()
            threading.Thread(target=self._work, args=(steps,), daemon=True).start()
            self._steps = steps
        self._steps.put(step)

    def abandon(self) -> None:
        """The thread may be stuck, so the next step gets a new thread."""
        if self._steps is not None:
            self._steps.put(None)
            self._steps = None

    def _work(self, steps: "SimpleQueue[Callback | None]") -> None:
        with suppress(OSError):
            os.sched_setaffinity(0, self._cpus)  # It would otherwise stay on the CPUs of the first job.
        for step in iter(steps.get, None):
            step()
            os.write(self._waker, b".")

    def _call_back(self) -> None:
        os.read(self._wake_up, 64)
        self._on_step()
