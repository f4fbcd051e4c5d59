"""The error of a launch, and the wording of errors in a result's reason."""

from pilotage.core.results import Fault
from pilotage.core.text import printable
from pilotage.core.units import format_duration


class LaunchError(Exception):
    """The payload could not be started. `fault` is given only when it is known not to be the job's."""

    def __init__(self, reason: str, fault: Fault | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fault = fault


def launch_timed_out(seconds: float) -> str:
    return f"did not start within the launch timeout of {format_duration(seconds)}"


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return printable(error.strerror[0].lower() + error.strerror[1:], 200)
    return printable(f"{type(error).__name__}: {error}".removesuffix(": "), 200)
