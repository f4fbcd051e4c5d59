"""The time, as the loops see it."""

from typing import Protocol


class Clock(Protocol):
    """The `time` module, or the simulator's stand-in for it."""

    def monotonic(self) -> float: ...
    def time(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...
