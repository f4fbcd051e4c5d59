"""A submitter's umask and soft resource limits, which its jobs get."""

import os
import resource
import threading
from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct

_MASKING = threading.Lock()


class Limits(Struct, frozen=True):
    umask: Annotated[int, Meta(ge=0, le=0o777)]
    soft: dict[str, Annotated[int, Meta(ge=-1, le=2**63 - 1)]] = {}
    """By name, such as STACK, since the numbers differ between processors. -1 is no limit."""


def number_of(name: str) -> int | None:
    number: int | None = getattr(resource, f"RLIMIT_{name}", None)
    return number


def own_umask() -> int:
    with _MASKING:  # It can be read only by setting it.
        os.umask(umask := os.umask(0o077))
    return umask


def own_limits(names: Collection[str]) -> Limits:
    numbers = {name: number for name in sorted(names) if (number := number_of(name)) is not None}
    return Limits(own_umask(), {name: max(resource.getrlimit(each)[0], -1) for name, each in numbers.items()})
