"""Holding more records than memory should, for a listing that must see them all before it prints one."""

import pickle
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Generic, Self, TypeVar

T = TypeVar("T")
_IN_MEMORY_BYTES = 16 * 2**20


class RecordSpool(Generic[T]):
    """A private file with no name, which is filled first and then read in any order."""

    def __enter__(self) -> Self:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, record: T) -> int:
        """Returns its place."""
        place = self._file.tell()
        self._file.write(pickle.dumps(record))
        return place

    def read(self, places: Iterable[int]) -> Iterator[T]:
        for place in places:
            self._file.seek(place)
            yield pickle.load(self._file)
