"""The state folder's `calls/`: a file of pickles for each submission, and a result for each attempt.

A file of pickles ends with a table of keys and offsets, sorted, and then the table's length. So a job finds
its own arguments among a million without reading the others.
"""

import os
import struct
from bisect import bisect_left
from pathlib import Path
from typing import BinaryIO

VARIABLE = "PILOTAGE_CALLS"
"""Names the file of pickles. It is not in the command, since a resume would take that for other work."""
PICKLES, RESULTS = ".pickles", "results"
UNQUEUED = ".unqueued"
"""A file with this suffix stands beside the pickles until their batch is queued."""
JOB_MODULE = "pilotage.calls.job"
RETURNED, RAISED = b"V", b"E"
"""The first byte of a result, before its pickle."""
KEY_BYTES = 16
IMPORT_PATH, FUNCTION = b"path".ljust(KEY_BYTES), b"function".ljust(KEY_BYTES)
"""The keys of the two pickles that all calls share. Every other key is that of one call's arguments."""
_ENTRY, _COUNT = struct.Struct(f"<{KEY_BYTES}sQQ"), struct.Struct("<Q")


def result_path(calls: Path, job: int | str, attempt: int | str) -> Path:
    return calls / RESULTS / f"{job}.{attempt}"


def create(path: Path) -> BinaryIO:
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync(file: BinaryIO, folder: Path) -> None:
    """Make a new file and its name outlast a crash. NFS reports a full quota only now."""
    file.flush()
    os.fsync(file.fileno())
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class PickleWriter:
    """Writes a file of pickles."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._entries: list[bytes] = []

    def add(self, key: bytes, pickle: bytes) -> None:
        self._entries.append(_ENTRY.pack(key, self._file.tell(), len(pickle)))
        self._file.write(pickle)

    def finish(self) -> None:
        self._file.writelines([*sorted(self._entries), _COUNT.pack(len(self._entries))])


def read_pickle(file: BinaryIO, key: bytes) -> bytes:
    end = file.seek(-_COUNT.size, os.SEEK_END)
    (count,) = _COUNT.unpack(file.read())

    def entry(place: int) -> bytes:
        file.seek(place)
        return file.read(_ENTRY.size)

    places = range(end - count * _ENTRY.size, end, _ENTRY.size)
    found, offset, size = _ENTRY.unpack(entry(places[bisect_left(places, key, hi=count - 1, key=entry)]))
    if found != key:
        raise LookupError(f"{file.name} does not hold this job's call")
    file.seek(offset)
    return file.read(size)
