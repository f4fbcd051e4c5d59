"""Writing kept output: all of a pilot's workers append frames to a few segment files.

A frame is a header, the stream's name, the data, and the header's checksum once more. Each header
points back to the attempt's previous frame, so a finished attempt is read without searching. Workers
import this module, so it stays small.
"""

import errno
import os
import struct
from zlib import crc32

MAGIC = b"\xf0PLT"
FIELDS = struct.Struct("<4sIIIqHI")
"""Magic, job, attempt, member, previous frame (-1 for none), length of the name, length of the data."""
CHECK = struct.Struct("<I")
SEGMENTS_PER_PILOT = 16


def segment_name(pilot: str, batch: int) -> str:
    """Batches are kept apart, as far as a few files allow, so that forgetting one frees its space."""
    return f"{pilot}-{batch % SEGMENTS_PER_PILOT}.seg"


class SegmentSink:
    def __init__(self, folder: str, pilot: str) -> None:
        self._folder, self._pilot = folder, pilot

    def open(self, job: int, attempt: int, member: int, batch: int) -> "SegmentWriter":
        return SegmentWriter(
            os.path.join(self._folder, segment_name(self._pilot, batch)), (job, attempt, member)
        )


class SegmentWriter:
    def __init__(self, path: str, key: tuple[int, int, int]) -> None:
        self._path, self._key = path, key
        self._descriptor: int | None = None
        self._last = -1

    def write(self, stream: str, data: bytes) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        name = stream.encode()
        fields = FIELDS.pack(MAGIC, *self._key, self._last, len(name), len(data))
        check = CHECK.pack(crc32(fields))
        frame = (fields + check + name, data, check)
        size = sum(map(len, frame))
        # One call, so that no other worker's frame lands inside ours. Readers pass over a torn frame.
        if os.writev(self._descriptor, frame) < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._path)
        self._last = os.lseek(self._descriptor, 0, os.SEEK_CUR) - size

    def close(self) -> int | None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)  # On NFS this is what sends the data to the server.
        return self._last if self._last >= 0 else None
