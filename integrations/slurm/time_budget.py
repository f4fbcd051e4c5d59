"""How long the pilots of an `as-slurm` last, so that a job that could never start is refused at once."""

import time
from collections.abc import Mapping

import msgspec

VARIABLE = "PILOTAGE_AS_SLURM_TIME"
"""Jobs inherit it, so that --min-time holds for what they submit too."""


class TimeBudget(msgspec.Struct, frozen=True, omit_defaults=True):
    """None is no limit."""

    end: float | None = None
    """Of the run's own pilots, in epoch seconds."""
    walltime: float | None = None
    """Of a fleet's longest allocations."""
    min_time: float | None = None
    """The flag that lets a job start with less than its --time."""

    @classmethod
    def given_in(cls, environ: Mapping[str, str]) -> "TimeBudget":
        return msgspec.json.decode(environ.get(VARIABLE) or "{}", type=cls)

    @property
    def variables(self) -> dict[str, str]:
        return {VARIABLE: msgspec.json.encode(self).decode()}

    @property
    def seconds(self) -> float | None:
        return self.walltime if self.end is None else max(self.end - time.time(), 0)
