"""How long a client waits for an answer."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pilotage.core.errors import UnreachableError

TURN_SECONDS = 0.25
"""How long a client waits before it looks at everything again."""
_NOTICE_SECONDS = 10.0
_PAUSE_LASTS = 5.0
_LONGEST_PERIOD = 60.0


class SilenceError(UnreachableError):
    """No answer came, from a matcher or from the folder."""


class WaitTimer:
    """How long one answer has been awaited, and why, if that is known. `expected` seconds do not count."""

    def __init__(self, expected: float = 0.0, ask_again_after: float = math.inf) -> None:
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


class TimeoutPolicy:
    """Decides when a client gives up on an answer. `describe` words a silence of so many seconds."""

    def __init__(self, timeout: float, describe: Callable[[float], str]) -> None:
        self._timeout, self._describe = timeout, describe
        self._gives_up: Callable[[float], bool] = lambda silence: silence > timeout
        self.on_notice: Callable[[str], None] | None = None
        """Hears why an answer is long in coming."""
        self.silence = WaitTimer()

    @property
    def obstacle(self) -> str | None:
        """The trouble with the folder that holds up the answer which is awaited now."""
        return self.silence.obstacle

    @contextmanager
    def until(self, gives_up: Callable[[float], bool]) -> Iterator[None]:
        """In the block, `gives_up` is given the seconds of silence, and decides in place of the timeout."""
        before, self._gives_up = self._gives_up, gives_up
        try:
            yield
        finally:
            self._gives_up = before

    @contextmanager
    def through_outages(self, on_notice: Callable[[str], None] | None) -> Iterator[None]:
        """For a command that is there to wait: it does so for as long as the folder is at fault."""
        before, self.on_notice = self.on_notice, on_notice or self.on_notice
        try:
            with self.until(lambda silence: silence > self._timeout and not self.obstacle):
                yield
        finally:
            self.on_notice = before

    def begin(self, expected: float = 0.0, ask_again_after: float = math.inf) -> WaitTimer:
        self.silence = WaitTimer(expected, ask_again_after)
        return self.silence

    def count(self, own_trouble: str | None, insist: bool = False) -> None:
        """Count one more turn with no answer, and raise if that is too many, unless told to `insist`."""
        silence = self.silence
        silence.count(own_trouble)
        if self.on_notice and silence.seconds > _NOTICE_SECONDS and not silence.is_told:
            silence.is_told = True
            doubt = " The change was sent and may yet be stored, also if you interrupt this." * insist
            self.on_notice(f"Still waiting: {self._describe(silence.seconds)}.{doubt}")
        if not insist and self._gives_up(silence.seconds):
            raise SilenceError(self._describe(silence.seconds))
