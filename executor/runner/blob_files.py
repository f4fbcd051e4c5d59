"""A runner's files for blobs. The runners of a node link to one file, which the first of them fills."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pilotage.executor.protocol import BlobWanted, PieceWanted, blob_file


def fetch(blob: int, size: int, ask: Callable[[BlobWanted | PieceWanted], Any]) -> None:
    path = blob_file(blob)
    with suppress(FileNotFoundError):
        if os.stat(path).st_size == size:
            return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, "ab").close()  # Another runner may link to it as soon as the dispatcher knows of it.
    for other in ask(BlobWanted(blob, path)).paths:
        with suppress(OSError):  # That runner has gone, or is in another container.
            os.link(other, path + b".link")
            os.replace(path + b".link", path)
            break
    with open(path, "r+b", buffering=0) as file:
        # The lock only saves work: without it, several would write the same bytes to the same places.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        while (offset := os.fstat(file.fileno()).st_size) < size:
            os.pwrite(file.fileno(), ask(PieceWanted(blob, offset)).data, offset)


def delete(blobs: list[int]) -> None:
    for blob in blobs:
        with suppress(OSError):
            os.unlink(blob_file(blob))
