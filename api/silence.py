"""How long a client has waited for an answer, and whether it knows why."""

import time

from pilotage.core.errors import UnreachableError

_PAUSE_LASTS = 5.0


class SilenceError(UnreachableError):
    """No answer came, from a matcher or from the folder."""


class Silence:
    def __init__(self, expected: float = 0.0) -> None:
        """`expected` seconds of it do not count."""
        self.seconds, self.is_told = -expected, False
        self.obstacle: str | None = None
        """The trouble with the folder that explains it."""
        self._turn = time.monotonic()
        self._pause: tuple[str, float] | None = None

    def paused(self, reason: str) -> None:
        """The matcher has said why it cannot answer."""
        self._pause = reason, self.seconds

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
        self.obstacle = obstacle
