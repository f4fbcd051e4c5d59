"""Why the matcher ended or set aside a job, as values. `str` gives the words that are shown and stored.

The store keeps only those words, so `cause_of` reads them back, and nothing else may. They are part of the
store's format, and must not change. An attempt's cause is its `Outcome` and `Fault`, and not its reason.
"""

import re
from enum import StrEnum

from msgspec import Struct

from pilotage.core.model.states import State


class JobCause(StrEnum):
    """The causes that have no details."""

    CANCELLED = "it was cancelled"
    HELD = "it is held"
    REQUEUED = "it was requeued"
    RETIRED = "its line was edited or deleted"
    REPLACED = "it was out of date, and a new job took its place"  # The job stays Done.


class UnmetDependency(Struct, frozen=True):
    """A job is Skipped because this one, which it needed, did not succeed."""

    job: int | None
    """None stands for any job with this label and state."""
    label: str | None
    state: State

    def __str__(self) -> str:
        if self.job is None:
            which = f"a job of {self.label}" if self.label else "a job"
        else:
            which = f"job {self.job} ({self.label})" if self.label else f"job {self.job}"
        fate = "was forgotten" if self.state is State.ABSENT else f"is {self.state.label}"
        return f"it depends on {which}, which {fate}"


_PLAIN = {cause.value: cause for cause in JobCause}
_UNMET = re.compile(
    r"it depends on job (\d+)(?: \((.*)\))?, which (?:was forgotten|is (Failed|Killed))", re.S
)


def cause_of(reason: str | None) -> JobCause | UnmetDependency | None:
    """None for a reason that only describes how an attempt ended."""
    if found := _UNMET.fullmatch(reason or ""):
        return UnmetDependency(int(found[1]), found[2], State[(found[3] or "absent").upper()])
    return _PLAIN.get(reason or "")
