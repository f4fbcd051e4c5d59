"""What a dispatcher, its runners and their interpreters say to each other."""

import struct
from enum import IntEnum

from msgspec import Struct

MAX_VALUE_BYTES = 2**32 - 1
"""MessagePack's limit."""
LENGTH = struct.Struct("<Q")
"""The length that comes before each message on a pipe."""


class RunnerHello(Struct, frozen=True, tag="Hello"):
    """A runner's first message, which says which job it is."""

    job: int
    attempt: int
    pilot: str


class Bundle(Struct, frozen=True, tag=True):
    """Calls that are sent together. A runner holds one bundle at a time."""

    calls: list[tuple[bytes, bytes]]
    """Pickles of a function (empty: the same as before), and of its arguments."""
    path: list[bytes]


class Dismissal(Struct, frozen=True, tag=True):
    """Tells a runner to leave."""


class CallOutcome(IntEnum):
    """How a call ended."""

    RETURNED = 0
    RAISED = 1
    FAILED = 2
    """It crashed."""


class CallResult(Struct, frozen=True, array_like=True, gc=False):
    """One call's outcome. `value` is the pickle of what it returned or raised."""

    outcome: CallOutcome
    seconds: float
    value: bytes = b""
    traceback: str = ""
    problem: str = ""


class RunnerReport(Struct, tag="Report"):
    """What has happened on a runner since its last report."""

    results: list[CallResult] = []
    """The results of the first calls that it holds."""
    given_back: int = 0
    """So many of the last calls that it holds will not be started."""
    stdout: bytes = b""
    stderr: bytes = b""


def checked(pickle: bytes) -> bytes:
    if len(pickle) > MAX_VALUE_BYTES:
        raise ValueError(f"a value of {len(pickle):,} bytes is over the limit of 4 GiB: pass a file's name")
    return pickle
