"""An array's indices and a parameter's values, as they are typed."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.model.spec import MAX_JOBS_PER_BATCH, Indices, Row
from pilotage.core.text import printable
from pilotage.core.units import parse_ranges
from pilotage.inputs.options.values import Reworded, as_integer, as_text

_RANGE = re.compile(rb"\s*(-?[0-9]{1,15}) *\.\. *(-?[0-9]{1,15})(?:(?::|\.\.)([0-9]{1,15}))?\s*")
_DOTTED = re.compile(rb"\s*-?[0-9][0-9.]{0,40}? *\.\. *-?[0-9][0-9.:]*\s*")
_DASHED = re.compile(rb"\s*([0-9]{1,15})-([0-9]{1,15})(:[0-9]+)?\s*")
_PADDED = re.compile(rb"-?0[0-9]+")


class Numbers(NamedTuple):
    """A range, written with leading zeros up to `width` digits."""

    numbers: range
    width: int = 0


class Values:
    """Rows of one value each. Those of a range are made when they are asked for."""

    def __init__(self, pieces: Iterable[bytes | Numbers]) -> None:
        self.pieces = list(pieces)
        sizes = (1 if isinstance(piece, bytes) else len(piece.numbers) for piece in self.pieces)
        self._starts = list(accumulate(sizes, initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> Row:
        at = bisect_right(self._starts, position) - 1
        if isinstance(piece := self.pieces[at], bytes):
            return (piece,)
        return (b"%0*d" % (piece.width, piece.numbers[position - self._starts[at]]),)


def refuse_too_many(count: int) -> None:
    if count > MAX_JOBS_PER_BATCH:
        raise InputError(f"{count:,} jobs are more than the {MAX_JOBS_PER_BATCH:,} that one batch may hold")


def parse_array(value: object) -> tuple[Indices, int | None]:
    """The indices, and the N of a `%N` after them. As in Slurm, `%0` is no limit."""
    listed, percent, most = as_text(value).partition("%")
    with Reworded(lambda error: InputError(f"after % comes how many may run at once, but {error}")):
        throttle = as_integer(most) if percent else 0
    return parse_indices(listed), throttle or None


def parse_indices(text: str) -> Indices:
    ranges = parse_ranges(text)
    if number := re.search(r"(?<![0-9])[1-9][0-9]{0,2}(?:,[0-9]{3})*,0[0-9]{2}(?![0-9])", text[:1000]):
        raise InputError(f"a comma separates indices, so write {number[0]} as {number[0].replace(',', '')}")
    refuse_too_many(sum(map(len, ranges)))
    if (doubled := _doubled_index(ranges)) is not None:
        raise InputError(f"the index {doubled} is given twice")
    return tuple((indices.start, indices[-1] + 1, indices.step) for indices in ranges)


def _doubled_index(ranges: list[range]) -> int | None:
    earlier: list[range] = []
    for indices in sorted(ranges, key=lambda indices: indices.start):
        earlier = [other for other in earlier if other[-1] >= indices.start]
        for other in earlier:
            # Within this many steps, `indices` has met every remainder of the other's step that it ever will.
            for index in range(indices.start, min(indices.stop, other.stop), indices.step)[: other.step]:
                if index in other:
                    return index
        earlier.append(indices)
    return None


def parse_values(items: list[bytes]) -> Values:
    """From the items between commas. A last comma keeps what looks like a range as text."""
    if not items[-1] and any(_DOTTED.fullmatch(item) or _DASHED.fullmatch(item) for item in items):
        return Values(items[:-1])
    with Reworded(lambda error: InputError(f"{error}; to keep it as text, end the values with a comma")):
        return Values(parse_value(item, is_alone=len(items) == 1) for item in items)


def parse_value(item: bytes, *, is_alone: bool) -> bytes | Numbers:
    """Among other values, `1-20` is plainly text, such as a class of ages."""
    if is_alone and (dashed := _DASHED.fullmatch(item)) and _rises_unpadded(dashed[1], dashed[2]):
        shown = printable(item.strip())
        raise InputError(f"{shown} is ambiguous: for a range of integers, write {shown.replace('-', '..')}")
    if not _DOTTED.fullmatch(item):
        return item
    match = _RANGE.fullmatch(item)
    if not match or int(match[1]) > int(match[2]) or not (step := int(match[3] or 1)):
        raise InputError(f"{printable(item, 60)} is not a rising range of integers, like 1..20 or 0..100:5")
    ends = match[1], match[2]
    width = max(map(len, ends)) if any(map(_PADDED.fullmatch, ends)) else 0
    return Numbers(range(int(match[1]), int(match[2]) + 1, step), width)


def _rises_unpadded(first: bytes, last: bytes) -> bool:
    return int(first) < int(last) and not (_PADDED.fullmatch(first) or _PADDED.fullmatch(last))
