"""What lies in a folder that a command names. One digest stands for all of it, so the record stays small."""

import os
import stat
from hashlib import sha256

from pilotage.core.footprint.content import describe
from pilotage.core.footprint.record import FOLDER, Seen, Use

_MOST_ENTRIES = 500
_HASHED_UP_TO = 64 * 2**20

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
    except OSError:
        return None


def as_input(folder: bytes, listing: Listing) -> Seen:
    """Its stamp is when a file last changed, which tells a removal from an edit or an addition."""
    is_small = sum(status.st_size for status in listing.values()) <= _HASHED_UP_TO
    digest = sha256()
    for path, status in sorted(listing.items()):
        version = describe(path, status, Use.READ).digest if is_small else int(status.st_mtime)
        digest.update(repr((path.removeprefix(folder), status.st_size, version)).encode())
    newest = max(status.st_ctime_ns for status in listing.values())
    return Seen(folder, Use.READ, FOLDER, newest, digest.digest()[:12])


def is_common(folder: bytes, status: os.stat_result, cwd: bytes) -> bool:
    """Like /tmp or the job's own folder, it holds much that has nothing to do with the job."""
    inner, outer = (os.path.join(os.path.realpath(path), b"") for path in (cwd, folder))
    return bool(status.st_mode & stat.S_ISVTX) or inner.startswith(outer)
