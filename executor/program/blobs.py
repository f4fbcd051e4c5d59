"""Large bytes that calls share: one copy of each, as it was when it was submitted."""

import itertools
import os
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import suppress

_ON_DISK_BYTES = 2**25
_COMPARED_BYTES = 2**18
_SAMPLES, _SAMPLE_BYTES = 64, 256
_numbers = itertools.count()
_by_checksum: "weakref.WeakValueDictionary[tuple[int, int], Blob]" = weakref.WeakValueDictionary()


class Blob:
    """Bytes that never change. Very large ones are in a file with no name, if there is room for it."""

    def __init__(self, data: memoryview) -> None:
        self.number, self.size = next(_numbers), len(data)
        self._file = _unnamed_file(data) if self.size >= _ON_DISK_BYTES else None
        if self._file is None:
            self._data = bytes(data)
        else:
            weakref.finalize(self, os.close, self._file).atexit = False

    def read(self, offset: int, size: int) -> bytes:
        return (
            self._data[offset : offset + size] if self._file is None else os.pread(self._file, size, offset)
        )

    def holds(self, data: memoryview) -> bool:
        # Unlike == on a memoryview, startswith is a memcmp.
        return all(
            self.read(start, _COMPARED_BYTES).startswith(data[start : start + _COMPARED_BYTES])
            for start in range(0, self.size, _COMPARED_BYTES)
        )


def blob_of(data: memoryview) -> Blob:
    """The blob with these bytes: one that is in use already, or else a new one."""
    for checksum in _checksums(data):
        key = len(data), checksum
        if (known := _by_checksum.get(key)) is None:
            break
        if known.holds(data):
            return known
    blob = _by_checksum[key] = Blob(data)
    return blob


def _checksums(data: memoryview) -> Iterator[int]:
    """First a quick checksum of samples, then one of all the bytes, for data whose samples are equal."""
    starts = range(0, len(data), len(data) // _SAMPLES + 1)
    yield zlib.crc32(b"".join(data[start : start + _SAMPLE_BYTES] for start in starts))
    yield zlib.crc32(data)


def _unnamed_file(data: memoryview) -> int | None:
    with suppress(OSError), tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        return os.dup(file.fileno())
    return None
