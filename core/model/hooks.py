"""A batch's hook: the line of `--on-end`, and the ends that it has been run for. These are stored."""

from enum import StrEnum

from msgspec import Struct

from pilotage.core.model.spec import Hook
from pilotage.core.model.states import UNFINISHED, State


class BatchEnd(Struct, frozen=True):
    """One time that a batch ended. It can end again after a retry, or after a run that stopped."""

    number: int
    counts: dict[State, int]

    @property
    def unfinished(self) -> int:
        return sum(self.counts.get(state, 0) for state in UNFINISHED)

    @property
    def verdict(self) -> str:
        if self.unfinished:
            return "stopped"
        return "done" if self.counts.keys() <= {State.DONE} else "failed"


class HookPhase(StrEnum):
    ARMED = "armed"  # It waits for its batch to end.
    SPENT = "spent"  # Its batch has ended. A retry arms it again.
    DROPPED = "dropped"  # A resume has taken its work over.


class HookRow(Struct, omit_defaults=True):
    """A batch's hook, and the last end that it was due for."""

    batch: int
    token: str
    """The batch's token. It keeps the hook's files apart from those of an earlier store's batch."""
    hook: Hook
    phase: HookPhase = HookPhase.ARMED
    end: BatchEnd | None = None
    is_due: bool = False
    """The line is not yet known to have started for `end`."""
