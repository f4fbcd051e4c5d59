"""What a SIF file keeps of the Docker image that it was made from, and the runtime itself ignores."""

import os
import struct
from contextlib import suppress

from msgspec import DecodeError, Struct, json

_MAGIC = b"SIF_MAGIC\0"
_HEADER = struct.Struct("<32x10s46xqq")
"""The magic; how many descriptors there are, and where."""
_DESCRIPTOR = struct.Struct("<4x?12xqq40x128s384x")
"""Whether it is in use; where its data is, and how much; its name."""
_MOST_DESCRIPTORS, _MOST_BYTES = 1024, 2**20


class _ImageConfiguration(Struct, rename="pascal"):
    working_dir: str = ""


def working_dir(image: bytes) -> bytes:
    """Its `WORKDIR`, or else `/`. Whatever is wrong with the image is for the runtime to say."""
    with suppress(OSError, ValueError, struct.error, DecodeError):
        folder = json.decode(_read_object(image, b"oci-config.json"), type=_ImageConfiguration).working_dir
        return os.path.join(b"/", folder.encode())
    return b"/"


def _read_object(image: bytes, name: bytes) -> bytes:
    with open(image, "rb") as file:
        magic, count, table = _HEADER.unpack(file.read(_HEADER.size))
        if magic == _MAGIC and 0 < count <= _MOST_DESCRIPTORS:
            file.seek(table)
            for is_used, start, size, label in _DESCRIPTOR.iter_unpack(file.read(count * _DESCRIPTOR.size)):
                if is_used and label.rstrip(b"\0") == name and 0 < size <= _MOST_BYTES:
                    file.seek(start)
                    return file.read(size)
    return b"{}"
