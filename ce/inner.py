"""The inner computing element: what a worker calls to start a job's payload."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from pilotage.core.results import Fault, Result
from pilotage.core.units import format_duration

if TYPE_CHECKING:
    from pilotage.ce.attempt import Attempt


class LaunchError(Exception):
    """The payload could not be started. `fault` is given only when it is known not to be the job's."""

    def __init__(self, reason: str, fault: Fault | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fault = fault


def launch_timed_out(seconds: float) -> str:
    return f"did not start within the launch timeout of {format_duration(seconds)}"


class InnerCE(Protocol):
    """Pickled once, and called in the workers. To alter one step, subclass `StandardCE`."""

    def launch(self, attempt: Attempt) -> None:
        """Begin to start `attempt.job`, with `attempt.spawn`.

        Now or from a callback, call `attempt.mark_started` and in the end `attempt.conclude`. Raising
        before the start, or not returning within the job's `launch_timeout`, fails the launch.
        """

    def finish(self, attempt: Attempt, result: Result) -> None:
        """Bookkeeping, once all processes are gone. Raising adds a warning and changes no outcome."""
