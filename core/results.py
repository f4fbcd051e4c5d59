"""How one attempt ended, as the pool tells the agent and the agent tells the matcher."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage.core.model.states import Outcome

# Bounded, so that whatever a pilot reports can be stored and added up.
_Code = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
_Bytes = Annotated[int, Meta(ge=0, le=2**62)]
Epoch = Annotated[float, Meta(ge=-1e12, le=1e12)]
"""Seconds: a time, or a duration that may be negative."""
RandomId = Annotated[str, Meta(pattern=r"\A[0-9a-z]{1,32}\Z")]
"""Safe in a file name."""


class Fault(StrEnum):
    """Whose fault a failed launch is known to be."""

    PILOT = "pilot"  # Its scratch folder is unwritable, or it cannot fork.
    RUNTIME = "runtime"  # Its container runtime is missing or does not start at all.


class ContainerStatus(Struct, frozen=True):
    exit_code: _Code | None = None
    started_at: Epoch | None = None
    ended_at: Epoch | None = None


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """What a running job's processes use together, as last sampled."""

    cpus: Annotated[float, Meta(ge=0, le=1e6)]
    """CPU seconds for each second since the sample before."""
    mem: _Bytes


class Footprint(Struct, frozen=True, array_like=True):
    """The MessagePack of the two parts that `core/footprint/record.py` describes."""

    code: bytes
    files: bytes


class Result(Struct, frozen=True, omit_defaults=True):
    outcome: Outcome
    reason: str | None = None
    """Why it did not succeed, or a warning if it did. Printable, and the same for the same cause."""
    exit_code: _Code | None = None
    signal: _Code | None = None
    started_at: Epoch | None = None
    """Epoch seconds on the node's clock. None if the payload never started."""
    ended_at: Epoch | None = None
    cpu_seconds: Epoch | None = None
    max_rss_bytes: _Bytes | None = None
    output: _Bytes | None = None
    """The output sink's receipt: where the kept output ends. None if there was none."""
    fault: Fault | None = None
    checkpointed: bool = False
    """It was interrupted, but saved its work: it ended by itself when warned."""
    containers: dict[str, ContainerStatus] | None = None
    footprint: Footprint | None = None
    mem_used: _Bytes | None = None
    """The largest sample, counted as `--mem` counts it. None if there was no sample."""
    evicted: bool = False
    """It was interrupted below its limit, because its pilot was running out of memory."""


KeyedResult = tuple[tuple[int, int, int], Result]
"""With its job, attempt and member."""
