"""What lies in a folder that a command names. One digest stands for all of it, so the record stays small."""

import os
import stat
import struct
from hashlib import sha256

from pilotage.core.errors import is_passing
from pilotage.core.footprint.files.content import describe, stamp_of, status_of
from pilotage.core.footprint.paths import is_within
from pilotage.core.footprint.record import FOLDER, NOT_EMPTY, Seen, Use

_MOST_ENTRIES = 500
_HASHED_UP_TO = 64 * 2**20
_DIGEST = struct.Struct("<12s8sHQ")
"""It holds a hash of the files' content, one of their stamps, their number, and the folder's inode."""

Listing = dict[bytes, os.stat_result]


def listing_of(folder: bytes) -> Listing | None:
    """Its files at any depth, less the hidden ones. None if they are too many, or cannot be listed."""
    entries: list[os.DirEntry[bytes]] = []
    folders = [folder]
    try:
        for each in folders:
            with os.scandir(each) as found:
                for entry in found:
                    if entry.name.startswith(b".") or entry.name == b"__pycache__":
                        continue
                    if len(entries) == _MOST_ENTRIES:
                        return None
                    entries.append(entry)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        return {entry.path: entry.stat() for entry in entries if entry.is_file()}
    except OSError as error:
        if is_passing(error):
            raise
        return None


def as_input(folder: bytes, listing: Listing) -> Seen:
    """Its stamp is when a file last changed, which tells which files have been written since."""
    newest = max(status.st_ctime_ns for status in listing.values())
    digest = _DIGEST.pack(_content(folder, listing), _stamps(folder, listing), len(listing), _inode(folder))
    return Seen(folder, Use.READ, FOLDER, newest, digest)


def is_as_seen(folder: bytes, listing: Listing, seen: Seen) -> bool:
    content, stamps, _, _ = _DIGEST.unpack(seen.digest)
    return bool(stamps == _stamps(folder, listing) or content == _content(folder, listing))


def has_shrunk(folder: bytes, listing: Listing, seen: Seen) -> bool:
    """Whether it is empty now, or is the very folder that was seen, with fewer files."""
    if not listing or seen.digest == NOT_EMPTY:
        return not listing
    _, _, count, inode = _DIGEST.unpack(seen.digest)
    return bool(len(listing) < count and _inode(folder) == inode)


def is_common(folder: bytes, status: os.stat_result, cwd: bytes) -> bool:
    """Like /tmp or the job's own folder, it holds much that has nothing to do with the job."""
    return bool(status.st_mode & stat.S_ISVTX) or is_within(os.path.realpath(cwd), os.path.realpath(folder))


def _content(folder: bytes, listing: Listing) -> bytes:
    is_small = sum(status.st_size for status in listing.values()) <= _HASHED_UP_TO
    digest = sha256()
    for path, status in sorted(listing.items()):
        version = describe(path, status, Use.READ).digest if is_small else int(status.st_mtime)
        digest.update(repr((path.removeprefix(folder), status.st_size, version)).encode())
    return digest.digest()[:12]


def _stamps(folder: bytes, listing: Listing) -> bytes:
    stamps = sorted((path.removeprefix(folder), stamp_of(status)) for path, status in listing.items())
    return sha256(repr(stamps).encode()).digest()[:8]


def _inode(folder: bytes) -> int:
    return status.st_ino if (status := status_of(folder)) else 0
