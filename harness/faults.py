"""Faults inside a pilot, by way of the two parts that any caller of `run_pilot` may supply."""

import os
import time
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from pilotage.ce.attempt import Attempt
from pilotage.ce.inner import LaunchError
from pilotage.ce.standard import StandardCE
from pilotage.core.results import Result

FAULT_VARIABLE = "REPRO_FAULT"
REFUSAL = "the container would not start"


class JobFault(StrEnum):
    """As a job's FAULT_VARIABLE, it affects that job's first attempt."""

    REFUSE = "refuse"
    HANG = "hang"
    RAISE = "raise"
    BOOKKEEPING = "bookkeeping"


class PilotFaults(Struct, frozen=True):
    """What is wrong with one pilot."""

    broken_while: str | None = None
    """Every launch fails while this file exists."""
    unread_while: str | None = None
    """The agent leaves its pool's results unread while this file exists."""
    clock_error: float = 0
    ignores_images: bool = False
    """Stands in for a sound container runtime, so that none need be installed."""


def shift_clock(seconds: float) -> None:
    """Shift this process's time of day."""
    time.time = lambda: time.clock_gettime(time.CLOCK_REALTIME) + seconds


class FaultyCE(StandardCE):
    """An inner CE that fails as its pilot's faults and each job's `JobFault` say."""

    def __init__(self, faults: PilotFaults) -> None:
        self._faults = faults

    def launch(self, attempt: Attempt) -> None:
        faults, fault = self._faults, _fault_of(attempt)
        if faults.clock_error:
            shift_clock(faults.clock_error)
        if faults.ignores_images:
            attempt.job = replace(attempt.job, image=None)
        if fault is not None:
            with open("fault-time", "w") as file:  # The worker is in the job's folder.
                file.write(repr(time.time()))
        if fault == JobFault.REFUSE or (faults.broken_while and os.path.exists(faults.broken_while)):
            raise LaunchError(REFUSAL)
        if fault == JobFault.RAISE:
            raise RuntimeError("a bug in the inner CE")
        if fault == JobFault.HANG:
            time.sleep(3600)
        super().launch(attempt)

    def finish(self, attempt: Attempt, result: Result) -> None:
        if _fault_of(attempt) == JobFault.BOOKKEEPING:
            raise RuntimeError("the accounting database is down")


def _fault_of(attempt: Attempt) -> str | None:
    fault = attempt.env.get(FAULT_VARIABLE.encode())
    return fault.decode() if fault and attempt.job.attempt == 1 else None
