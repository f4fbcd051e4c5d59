"""The IDs under which Slurm's commands and variables show our jobs."""

import re
from typing import Annotated
from zlib import crc32

from msgspec import Meta, Struct

from pilotage.core.errors import InputError
from pilotage.core.text import printable

LAST_SITE_ID = 2**26 - 1
"""Only a federation of Slurm clusters gives out higher IDs."""

_RANGE = r"\d{1,10}(?:-\d{1,10}(?::[1-9]\d{0,9})?)?"
_REFERENCE = re.compile(rf"(\d{{1,10}})(?:_(?:\*|(\d{{1,10}})|\[({_RANGE}(?:,{_RANGE})*)(?:%\d+)?\]))?", re.A)
_Bound = Annotated[int, Meta(ge=0, le=10**10)]


def id_base(store: str) -> int:
    """What a state folder adds to its job IDs. Its random name decides, and every sum fits in 32 bits.

    Scripts name files after their IDs, so these differ between folders and from every ID of the site's.
    """
    return LAST_SITE_ID + 1 + crc32(store.encode()) % 2**30


class JobRef(Struct, frozen=True, array_like=True):
    """Jobs as Slurm's commands name them: one job or a whole array, or else some of an array's indices."""

    id: int
    """With the folder's base. An array shares the ID of one of its jobs, and then the array is meant."""
    indices: tuple[tuple[_Bound, _Bound, Annotated[int, Meta(ge=1, le=10**10)]], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "JobRef":
        """From `123`, `123_4`, `123_[1-9:2,20]` or `123_*`."""
        if found := _REFERENCE.fullmatch(text):
            ranges = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", found[2] or found[3] or "")
            indices = tuple(
                (int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges
            )
            if all(start < stop for start, stop, _ in indices):
                return cls(int(found[1]), indices)
        raise InputError(f"{printable(text, 100)!r} is no job ID")

    def __str__(self) -> str:
        if not self.indices:
            return str(self.id)
        ranges = ",".join(
            f"{start}" if start + step >= stop else f"{start}-{stop - 1}" + f":{step}" * (step > 1)
            for start, stop, step in self.indices
        )
        return f"{self.id}_{ranges}" if ranges.isdigit() else f"{self.id}_[{ranges}]"
