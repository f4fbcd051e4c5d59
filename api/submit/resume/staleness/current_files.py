"""The user's files as they are now, seen from the submitter's host."""

import os
from functools import lru_cache
from pathlib import Path

from pilotage.core.errors import InputError
from pilotage.core.footprint.files import folders
from pilotage.core.footprint.files.content import digest_of, is_folder, stamp_of
from pilotage.core.footprint.record import FOLDER, NOT_EMPTY, Seen
from pilotage.core.text import printable
from pilotage.store.filesystem import NODE_LOCAL, mount_of

_REMEMBERED, _FOLDERS_REMEMBERED = 4096, 64


class CurrentFiles:
    """Looks at files. Many jobs name the same ones, so recent answers are remembered."""

    def __init__(self, home: bytes) -> None:
        self._home, self._host = home, os.uname().nodename
        self.status = lru_cache(_REMEMBERED)(_status)
        self.listing = lru_cache(_FOLDERS_REMEMBERED)(folders.listing_of)
        self.newer_files = lru_cache(_REMEMBERED)(self._newer_files)
        self._digest = lru_cache(_REMEMBERED)(digest_of)
        self._is_local = lru_cache(_REMEMBERED)(self._is_on_local_disk)

    def is_as_seen(self, path: bytes, seen: Seen, *, whole: bool = False) -> bool:
        if (status := self.status(path)) is None:
            return False
        if stamp_of(status) == seen.stamp:
            return True
        if is_folder(status) or seen.size == FOLDER:
            return is_folder(status) and seen.size == FOLDER
        return status.st_size == seen.size and self.begins_as_seen(path, seen, whole=whole)

    def begins_as_seen(self, path: bytes, seen: Seen, *, whole: bool = False) -> bool:
        """Whether the file is as it was, except that something may have been appended."""
        return bool(seen.digest) and self._digest(path, seen.size, whole) == seen.digest

    def has_lost_files(self, folder: bytes, seen: Seen) -> bool:
        listing = self.listing(folder) if seen.size == FOLDER and seen.digest else None
        return listing is not None and folders.has_shrunk(folder, listing, seen)

    def change_times(self, path: bytes) -> tuple[float, float]:
        """When it changed, by either of its clocks. For a file that is gone, when its folder last did."""
        while (status := self.status(path)) is None and path != b"/":
            path = os.path.dirname(path)
        return (status.st_mtime, status.st_ctime) if status else (0.0, 0.0)

    def shares(self, path: bytes, host: str) -> bool:
        """Whether the path means here what it meant on `host`. Each node has a /tmp of its own."""
        return host == self._host or not self._is_local(os.path.dirname(path))

    def _newer_files(self, folder: bytes, seen: Seen) -> list[bytes]:
        """The files written since, or else the folder itself. Empty if files were at most removed."""
        if seen.digest == NOT_EMPTY:
            return []
        listing = self.listing(folder)
        if listing is None:  # It has outgrown what is compared.
            return [folder]
        newer = [
            path
            for path, status in listing.items()
            if status.st_ctime_ns > seen.stamp and not path.startswith(self._home + b"/")
        ]
        if not newer and (self._home.startswith(folder + b"/") or folders.has_shrunk(folder, listing, seen)):
            return []
        # A file that is linked in, or moved in with its folder, keeps its times.
        return [] if folders.is_as_seen(folder, listing, seen) else newer or [folder]

    def _is_on_local_disk(self, folder: bytes) -> bool:
        mount, home = (mount_of(Path(os.fsdecode(path))) for path in (folder, self._home))
        return mount is not None and mount != home and mount.kind.startswith(NODE_LOCAL)


def _status(path: bytes) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:  # To take this for an absence would run the job again.
        raise InputError(f"cannot tell whether {printable(path)} has changed: {error.strerror}") from None
