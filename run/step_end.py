"""Finding out that a remote step has ended. The exit of its process does not show that: tasks outlive it."""

import time
from collections.abc import Callable

from pilotage.core.process.background import Background

_SOONEST, _LATEST = 0.2, 30.0


class StepEndWatch:
    """Asks the batch system from a thread, since the answer can take long."""

    def __init__(self, has_ended: Callable[[], bool]) -> None:
        self._has_ended = has_ended
        self._question: Background[bool] | None = None
        self._first_asked: float | None = None
        self._ended_at: float | None = None
        self._next_question = 0.0

    def seconds_since_end(self) -> float | None:
        """None until the batch system says that it has ended. Calls ask it, ever less often."""
        now = time.monotonic()
        self._first_asked = self._first_asked or now
        if self._question is not None and self._question.is_done():
            self._ended_at = now if self._question.value else None
            self._next_question = now + min(max((now - self._first_asked) / 4, _SOONEST), _LATEST)
            self._question = None
        if self._ended_at is not None:
            return now - self._ended_at
        if self._question is None and now >= self._next_question:
            self._question = Background(self._has_ended)
        return None
