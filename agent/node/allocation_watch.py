"""Asks when the allocation ends. One pilot of each allocation does, and the matcher tells the rest."""

import math
import os
import threading
import time
from collections import deque

from pilotage.backends.interface import Allocation, BackendError
from pilotage.core.protocol.messages import AllocationFacts

_SOONEST, _LATEST = 2.0, 60.0


class AllocationWatch:
    """Asks the batch system from a thread, since the answer can take long."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._end = allocation, allocation.stated_end
        self._kill_wait: float | None = None
        self._next_question = 0.0
        self._failures = 0
        self._answers: deque[AllocationFacts] = deque()
        self.wake_up = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def poll(self, now: float) -> AllocationFacts | None:
        """A new answer, if there is one."""
        if now >= self._next_question:
            self._next_question = math.inf
            threading.Thread(target=self._ask, name="allocation", daemon=True).start()
        if not self._answers:
            return None
        facts = self._answers.pop()
        # More often near the end, since the limit can be raised until then.
        pause = _LATEST if facts.seconds_left is None else facts.seconds_left / 5
        self._next_question = now + min(
            max(2.0**self._failures if self._failures else pause, _SOONEST), _LATEST
        )
        return facts

    def _ask(self) -> None:
        if self._kill_wait is None:
            self._kill_wait = self._allocation.kill_wait()
        try:
            self._end, self._failures = self._allocation.end_time(), 0
        except BackendError:  # What was last known still stands.
            self._failures = min(self._failures + 1, 10)
        self._answers.append(
            AllocationFacts(None if self._end is None else self._end - time.time(), self._kill_wait)
        )
        os.eventfd_write(self.wake_up, 1)
