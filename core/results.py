"""How one attempt ended, as the pool tells the agent and the agent tells the matcher."""

from enum import StrEnum

from msgspec import Struct

from pilotage.core.states import Outcome


class Fault(StrEnum):
    """Whose fault a failed launch is known to be."""

    PILOT = "pilot"  # Its scratch folder is unwritable, or it cannot fork.
    RUNTIME = "runtime"  # Its container runtime is missing or does not start at all.


class ContainerStatus(Struct, frozen=True):
    exit_code: int | None = None
    started_at: float | None = None
    ended_at: float | None = None


class Result(Struct, frozen=True, omit_defaults=True):
    outcome: Outcome
    reason: str | None = None
    """Why it did not succeed, or a warning if it did. Printable, and the same for the same cause."""
    exit_code: int | None = None
    signal: int | None = None
    started_at: float | None = None
    """Epoch seconds on the node's clock. None if the payload never started."""
    ended_at: float | None = None
    cpu_seconds: float | None = None
    max_rss_bytes: int | None = None
    output: int | None = None
    """The output sink's receipt: where the kept output ends. None if there was none."""
    fault: Fault | None = None
    checkpointed: bool = False
    """It was interrupted, but saved its work: it ended by itself when warned."""
    containers: dict[str, ContainerStatus] | None = None
