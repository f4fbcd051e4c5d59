"""Turns what a bundle holds into values that a call may change as it likes."""

import io
import mmap
import os
import pickle
from typing import Any

from pilotage.executor.protocol import WirePickle, blob_file

_MAPPED_BYTES = 2**23
"""Smaller blobs are read, since each mapping holds a descriptor."""


def unpack(packed: bytes | WirePickle) -> Any:
    if isinstance(packed, bytes):
        return pickle.loads(packed)
    pickles = b"".join(_content(each) if isinstance(each, int) else each for each in packed.pickles)
    buffers = [_content(each) if isinstance(each, int) else unpack(each) for each in packed.buffers]
    unpickler = pickle.Unpickler(io.BytesIO(pickles), buffers=buffers)
    return [unpickler.load() for _ in packed.pickles][-1]


def _content(blob: int) -> mmap.mmap | bytearray:
    """A mapping shares the node's one copy, but for the pages that the call writes to."""
    with open(blob_file(blob), "rb") as file:
        if os.fstat(file.fileno()).st_size < _MAPPED_BYTES:
            return bytearray(file.read())
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
