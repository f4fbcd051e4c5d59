"""A file that a job names for its output."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from pilotage.core.output import UNSYNCED_BYTES


class OutputGone(Exception):
    """The output cannot be written, and waiting would not help."""


class OutputFile:
    """NFS and Lustre may drop what they have accepted, so each piece is kept until a sync has succeeded."""

    def __init__(
        self, path: bytes, aside: bytes | None, may_replace: Callable[[], bool], appends: bool = False
    ) -> None:
        """What the file holds is moved to `aside`, or else dropped, if `may_replace` says so by then."""
        with suppress(FileExistsError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        mode = 0o666 if aside is None else _set_aside(path, aside, may_replace)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY, mode)
        self._descriptor: int | None = descriptor
        self._path = path
        try:
            status = os.fstat(descriptor)
            self._is_regular = stat.S_ISREG(status.st_mode)
            if self._is_regular and not appends:
                _confirm(may_replace)
                os.ftruncate(descriptor, 0)
        except Exception:
            self.drop()
            raise
        self._unsynced: list[tuple[int, bytes]] = []
        """Each piece, with its offset in the file."""
        self._unsynced_bytes = 0

    def fileno(self) -> int:
        return self._open()

    def write(self, data: bytes) -> int:
        """As `os.write`."""
        if self._unsynced_bytes > UNSYNCED_BYTES:
            self._sync()
        descriptor = self._open()
        try:
            count = os.write(descriptor, data)
            if self._is_regular:
                self._unsynced.append((os.lseek(descriptor, 0, os.SEEK_CUR) - count, data[:count]))
                self._unsynced_bytes += count
        except BrokenPipeError:
            raise OutputGone("its reader has gone") from None
        except OSError:
            if self._is_regular:  # The error may be that of an earlier write.
                self.drop()
            raise
        return count

    def close(self) -> None:
        """May be repeated after an OSError."""
        if self._unsynced:
            self._sync(then_close=True)
        self.drop()

    def drop(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _sync(self, then_close: bool = False) -> None:
        descriptor = self._open()
        try:
            _fsync(descriptor)
        except OSError:
            self.drop()
            raise
        if then_close:
            self._descriptor = None
            os.close(descriptor)
        self._unsynced, self._unsynced_bytes = [], 0

    def _open(self) -> int:
        """After a failure, write again all that may have been dropped."""
        if self._descriptor is None:
            try:
                with open(self._path, "r+b") as file:
                    for place, data in self._unsynced:
                        file.seek(place)
                        file.write(data)
                    file.flush()
                    _fsync(file.fileno())
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            except FileNotFoundError:
                raise OutputGone("its file was removed") from None
        return self._descriptor


def _confirm(may_replace: Callable[[], bool]) -> None:
    if not may_replace():
        raise OutputGone("the job may no longer start here")


def _set_aside(path: bytes, aside: bytes, may_replace: Callable[[], bool]) -> int:
    """Returns the mode for the new file, which must be no more open than the old."""
    with suppress(FileNotFoundError):
        # Opening is what makes NFS ask for the size that another host gave it.
        if os.path.isfile(path):
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
            if status.st_size:
                real_path = os.path.realpath(path)
                _confirm(may_replace)
                os.rename(real_path, aside)
                return stat.S_IMODE(status.st_mode)
    return 0o666


def _fsync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # This kind of file has nothing to sync.
            raise
