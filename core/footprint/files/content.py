"""Telling whether a file is as it was: its stamp says that it may have changed, and its content decides."""

import os
import stat
import time
from functools import lru_cache
from hashlib import sha256

from pilotage.core.errors import is_passing
from pilotage.core.footprint.record import FOLDER, INPUTS, NO_STAMP, Seen, Use

WHOLE_UP_TO = 64 * 2**20
_SAMPLES, _SAMPLE_BYTES = 256, 64 * 2**10
_PIECE_BYTES = 2**20
_DIGEST_BYTES = 12
# Lustre counts whole seconds, so a younger file can change again and keep its stamp.
_SETTLED_AFTER = 2.0


def status_of(path: bytes) -> os.stat_result | None:
    """The status of a regular file or a folder, and None for anything else.

    An error that may pass is raised, here as in the functions below: it does not show that a file is absent.
    """
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return status if stat.S_ISDIR(status.st_mode) else None
    except (OSError, ValueError) as error:
        if is_passing(error):
            raise
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Only this makes NFS ask its server.
        try:
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return status


def bytes_of(path: bytes, limit: int = -1) -> bytes | None:
    """The file's first `limit` bytes, or None if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        if is_passing(error):
            raise
        return None


def stamp_of(status: os.stat_result) -> int:
    return (status.st_mtime_ns + status.st_ctime_ns + status.st_size) % 2**63


def is_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode)


def describe(path: bytes, status: os.stat_result, use: Use, *, whole: bool = False) -> Seen:
    """With `whole`, a large file is not sampled."""
    if is_folder(status):
        return Seen(path, use, FOLDER)
    size, stamp = status.st_size, stamp_of(status)
    if time.time() - status.st_ctime > _SETTLED_AFTER:
        return Seen(path, use, size, stamp, _remembered_digest(path, size, whole, stamp))
    return Seen(path, use, size, NO_STAMP if use in INPUTS else stamp, digest_of(path, size, whole))


def as_consumed(path: bytes, status: os.stat_result) -> Seen:
    return Seen(path, Use.CONSUMED, status.st_size, int(status.st_mtime))


def digest_of(path: bytes, size: int, whole: bool = False) -> bytes:
    """The digest of the first `size` bytes. It is empty if they cannot be read."""
    if whole or size <= WHOLE_UP_TO:
        pieces = [(start, min(_PIECE_BYTES, size - start)) for start in range(0, size, _PIECE_BYTES)]
    else:
        pieces = [((size - _SAMPLE_BYTES) * at // (_SAMPLES - 1), _SAMPLE_BYTES) for at in range(_SAMPLES)]
    digest = sha256()
    try:
        with open(path, "rb", buffering=0) as file:
            for start, length in pieces:
                digest.update(os.pread(file.fileno(), length, start))
    except OSError as error:
        if is_passing(error):
            raise
        return b""
    return digest.digest()[:_DIGEST_BYTES]


@lru_cache(4096)
def _remembered_digest(path: bytes, size: int, whole: bool, stamp: int) -> bytes:
    return digest_of(path, size, whole)


def digest_of_value(value: bytes | None) -> bytes:
    return b"" if value is None else sha256(value).digest()[:_DIGEST_BYTES]
