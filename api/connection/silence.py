"""How long a client has waited for an answer, and whether it knows why."""

import math
import time

from pilotage.core.errors import UnreachableError

_PAUSE_LASTS = 5.0
_LONGEST_PERIOD = 60.0


class SilenceError(UnreachableError):
    """No answer came, from a matcher or from the folder."""


class Silence:
    def __init__(self, expected: float = 0.0, ask_again_after: float = math.inf) -> None:
        """`expected` seconds of it do not count."""
        self._first_period = self._period = self._ask_again_at = ask_again_after
        self.seconds, self.is_told = -expected, False
        self.obstacle: str | None = None
        """The trouble with the folder that explains it."""
        self._turn = time.monotonic()
        self._pause: tuple[str, float] | None = None

    def paused(self, reason: str) -> None:
        """The matcher has said why it cannot answer."""
        self._pause = reason, self.seconds

    def is_time_to_ask_again(self) -> bool:
        if self.seconds <= self._ask_again_at:
            return False
        self._period = min(2 * self._period, _LONGEST_PERIOD)
        self._ask_again_at = self.seconds + self._period
        return True

    def count(self, own_trouble: str | None) -> None:
        now = time.monotonic()
        # A turn counts for little if this process was itself suspended, or was starting a matcher.
        self.seconds += min(now - self._turn, 1.0)
        self._turn = now
        if self._pause and self.seconds - self._pause[1] > _PAUSE_LASTS:
            self._pause = None
        obstacle = self._pause[0] if self._pause else own_trouble
        if self.obstacle and not obstacle:
            self.seconds = 0.0  # The matcher needs time to come back too.
            self._period = self._ask_again_at = self._first_period
        self.obstacle = obstacle
