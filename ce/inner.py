"""The inner computing element: what a worker calls to start a job's payload."""

from typing import Protocol

from pilotage.ce.attempt import Attempt
from pilotage.ce.errors import LaunchError
from pilotage.core.results import Result

__all__ = ["InnerCE", "LaunchError"]


class InnerCE(Protocol):
    """Pickled once, and called in the workers. To alter one step, subclass `StandardCE`."""

    def launch(self, attempt: Attempt) -> None:
        """Begin to start `attempt.job`, with `attempt.spawn`.

        Now or from a callback, call `attempt.mark_started` and in the end `attempt.conclude`. Raising
        before the start, or not returning within the job's `launch_timeout`, fails the launch.
        """

    def finish(self, attempt: Attempt, result: Result) -> None:
        """Bookkeeping, once all processes are gone. Raising adds a warning and changes no outcome."""
