"""What the matcher tells the process that runs hooks."""

from msgspec import Struct

from pilotage.core.model.hooks import HookRow
from pilotage.core.model.spec import Environment


class HookCall(Struct, frozen=True):
    """A hook that is due, with what it needs of its batch."""

    row: HookRow
    source: str
    environment: bytes
    umask: int | None


class HookOrder(Struct, frozen=True):
    """What the runner reads from its stdin."""

    folder: bytes
    calls: list[HookCall]
    environments: dict[bytes, Environment]
    """By digest."""
