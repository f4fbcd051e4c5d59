"""What a dispatcher, its runners and their interpreters say to each other."""

import os
import struct
from enum import IntEnum

from msgspec import Struct

MAX_VALUE_BYTES = 2**32 - 1
"""MessagePack's limit."""
LENGTH = struct.Struct("<Q")
"""The length that comes before each message on a pipe."""


class WirePickle(Struct, frozen=True, array_like=True):
    """A `SplitPickle` as it is sent. A number stands for a blob, which the runner fetches separately."""

    pickles: list[bytes | int]
    """One unpickler loads them in turn, and the last is the value."""
    buffers: "list[int | bytes | WirePickle]"
    """What pickle 5 left out of band: a blob, or the value that a handle or a future stands for."""


class CallContext(Struct, frozen=True):
    """What a call takes from the program, as it was when the call was submitted."""

    folder: bytes | None
    """None is the folder in which the runner started."""
    variables: dict[bytes, bytes | None]
    """How the environment differs from the one that the runner's job was given."""
    path: list[bytes]
    log_levels: dict[str, int]
    authkey: bytes
    """That of `multiprocessing`, with which a call can use the proxies of the program's `Manager`."""
    generation: int
    """Counts the executor's restarts. An interpreter that has run calls of a lower count is replaced."""


class BundledCall(Struct, frozen=True, array_like=True, gc=False):
    """One call of a bundle. With no `function`, it has that of the call before it."""

    number: int
    function: bytes | WirePickle | None
    arguments: bytes | WirePickle
    time_limit: float | None


class Bundle(Struct, frozen=True, tag=True):
    """Calls that are sent together. A runner holds one bundle at a time."""

    calls: list[BundledCall]
    context: CallContext
    initializer: bytes | WirePickle | None
    blobs: dict[int, int]
    """The size of each blob that the calls or the initializer need, by its number."""


class KillOrder(Struct, frozen=True, tag=True):
    """Tells a runner to end one of its calls."""

    call: int


class Dismissal(Struct, frozen=True, tag=True):
    """Tells a runner to leave."""


class RunnerHello(Struct, frozen=True, tag="Hello"):
    """A runner's first message, which says which job it is."""

    job: int
    attempt: int
    pilot: str


class BlobWanted(Struct, frozen=True, tag=True):
    """A runner has made an empty file for a blob, and asks who else on its node has one."""

    blob: int
    path: bytes


class BlobCopies(Struct, frozen=True, tag=True):
    """The files that other runners on the node have for that blob, whole or not."""

    paths: list[bytes]


class PieceWanted(Struct, frozen=True, tag=True):
    """A runner asks for the next bytes of a blob."""

    blob: int
    offset: int


class BlobPiece(Struct, frozen=True, tag=True):
    data: memoryview


class BlobsFreed(Struct, frozen=True, tag=True):
    """Tells a runner to delete blobs that no call will need again."""

    blobs: list[int]


class CallOutcome(IntEnum):
    """How a call ended."""

    RETURNED = 0
    RAISED = 1
    FAILED = 2
    """It crashed, was ended, or could not start."""


class InterpreterEvent(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """What an interpreter tells its runner."""


class CallResult(InterpreterEvent, frozen=True):
    """One call's outcome. `value` is the pickle of what it returned or raised."""

    outcome: CallOutcome
    seconds: float
    value: bytes = b""
    traceback: str = ""
    problem: str = ""


class CallBegan(InterpreterEvent, frozen=True):
    """A call with a time limit has been unpickled, and its time runs from now."""

    time_limit: float


class Initialized(InterpreterEvent, frozen=True):
    """The initializer has ended, with this traceback if it raised."""

    traceback: str = ""


class Logged(InterpreterEvent, frozen=True):
    """The pickled attributes of a log record."""

    record: bytes


class Imported(InterpreterEvent, frozen=True):
    """The files of the user's own modules that a call has imported, by the modules' names."""

    files: dict[str, bytes]


class RunnerReport(Struct, tag="Report", omit_defaults=True):
    """What has happened on a runner since its last report."""

    results: list[CallResult] = []
    """The results of the first calls that it holds."""
    given_back: int = 0
    """So many of the last calls that it holds will not be started."""
    stdout: bytes = b""
    stderr: bytes = b""
    log_records: list[bytes] = []
    imported: dict[str, bytes] = {}
    initializer_failure: str = ""


def blob_file(blob: int) -> bytes:
    """Where a runner keeps a blob for its interpreter. It goes with the job's scratch folder."""
    return b"%s/.pilotage-values/%d" % (os.environb[b"PILOTAGE_SCRATCH"], blob)


def checked_size(pickle: bytes) -> bytes:
    if len(pickle) > MAX_VALUE_BYTES:
        raise ValueError(f"a value of {len(pickle):,} bytes is over the limit of 4 GiB: return a file's name")
    return pickle
