"""How a runner reaches its dispatcher. An interpreter needs none of this, and so loads no ZeroMQ."""

import sys

from msgspec import Struct

from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol.wire import MAX_MESSAGE_BYTES, Keys

CONFIG_VARIABLE = "PILOTAGE_INVITATION"
_FRAME_BYTES = MAX_MESSAGE_BYTES // 4


class RunnerConfig(Struct, frozen=True):
    """What a runner needs to connect. It comes in the environment, where other users cannot read it."""

    addresses: list[str]
    server_key: str
    keys: Keys
    caller: ProcessIdentity
    python: str
    patience: float
    calls_per_interpreter: int | None
    interpreter: list[str] = []
    """The command that starts one."""


def frames(message: bytes) -> list[memoryview]:
    """The wire limits the size of a frame, but not their number."""
    whole = memoryview(message)
    return [whole[start : start + _FRAME_BYTES] for start in range(0, len(whole), _FRAME_BYTES)]


def python_version() -> str:
    """Pickled code runs only where this is the same."""
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
