"""What `pilotage doctor` reports."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "failed"]


class Finding(Struct, frozen=True):
    """The result of one check."""

    check: str
    level: Level
    detail: str
