"""Every combination of several lists of rows, with none of them held in memory."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Protocol, overload

from pilotage.core.model.spec import Row


class RowList(Protocol):
    """Rows that can be counted, and looked up by position."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> Row: ...


class Product(Sequence[Row]):
    """Each row joins one row of every list, and the last list changes fastest. A slice is a view."""

    def __init__(self, lists: Sequence[RowList], positions: range | None = None) -> None:
        self._lists = lists
        self._positions = range(prod(map(len, lists))) if positions is None else positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, at: int) -> Row: ...

    @overload
    def __getitem__(self, at: slice) -> "Product": ...

    def __getitem__(self, at: int | slice) -> "Row | Product":
        if isinstance(at, slice):
            return Product(self._lists, self._positions[at])
        return sum((rows[place] for rows, place in zip(self._lists, self.places(at), strict=True)), ())

    def places(self, at: int) -> list[int]:
        """Where the parts of a row stand in their own lists."""
        rest, places = self._positions[at], []
        for rows in reversed(self._lists):
            rest, place = divmod(rest, len(rows))
            places.append(place)
        return places[::-1]

    def __iter__(self) -> Iterator[Row]:
        positions = self._positions
        if positions.step != 1 or not (positions and self._lists):
            yield from map(self.__getitem__, range(len(self)))
            return
        # Making each beginning once is several times as fast as making each row from its position.
        *outer, last = self._lists
        size = len(last)
        blocks = range(positions.start // size, -(-positions.stop // size))
        for block, beginning in zip(blocks, Product(outer, blocks), strict=True):
            first = block * size
            for place in range(max(positions.start - first, 0), min(positions.stop - first, size)):
                yield beginning + last[place]
