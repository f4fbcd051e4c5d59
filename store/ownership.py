"""One matcher at a time owns a state folder. The kernel's lock says whether; a record says who."""

import errno
import fcntl
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from msgspec import Struct

from pilotage.core.errors import FolderOwnedError, StoreError
from pilotage.core.processes import ProcessIdentity
from pilotage.store.filesystem import locks_reach_other_hosts
from pilotage.store.folder import StateFolder, open_private, read_json, write_json

Purpose = Literal["service", "run", "moment"]
"""A matcher serves until it is stopped, while a `run` is attached, or for one command's change."""

_FLOCK = struct.Struct("hhqqi4x")
_NO_LOCKING = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_ADVICE = {
    "service": "; use that one, or `pilotage matcher stop` first",
    "run": ", which ends with the `pilotage run` that started it; wait for that, or use another --dir",
}


class Dispossessed(FolderOwnedError):
    """The folder may be another matcher's by now: nothing more may be written in it."""


class Owner(Struct, frozen=True):
    process: ProcessIdentity
    purpose: Purpose
    allocation: str | None = None

    def __str__(self) -> str:
        where = f" in Slurm job {self.allocation}" if self.allocation else ""
        return f"the matcher with pid {self.process.pid} on {self.process.host}{where}"


def read_owner(folder: StateFolder) -> Owner | None:
    return read_json(folder.owner, Owner)


def is_owned(folder: StateFolder, by: ProcessIdentity | None = None) -> bool:
    """Whether a matcher holds the lock, as far as this host can see. Takes no lock itself."""
    try:
        descriptor = os.open(folder.lock, os.O_RDONLY)
    except OSError:
        return False
    try:
        held = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _request(fcntl.F_RDLCK)))[0]
    except OSError:
        held = fcntl.F_UNLCK
    finally:
        os.close(descriptor)
    if held == fcntl.F_UNLCK:
        return False
    owner = None if by is None else read_owner(folder)
    return owner is None or owner.process == by


def unseen_owner(folder: StateFolder) -> Owner | None:
    """An owner that may be alive although the lock looks free from here."""
    owner = read_owner(folder)
    if owner is None or owner.process.is_alive() is False or locks_reach_other_hosts(folder.path):
        return None
    if owner.process.is_alive() is None and owner.process.host == os.uname().nodename:
        return None  # From before a reboot: on this host the lock would have shown it.
    return owner


@contextmanager
def shared_lock(folder: StateFolder) -> Iterator[bool]:
    """Keeps a matcher from starting while the store is read. False if one is there already."""
    try:
        descriptor = os.open(folder.lock, os.O_RDONLY)
    except OSError:
        yield True
        return
    try:
        yield _try_lock(descriptor, fcntl.F_RDLCK)
    finally:
        os.close(descriptor)


class Ownership:
    """The exclusive lock. The kernel drops it when the process dies, so nothing needs cleaning by hand."""

    def __init__(
        self,
        folder: StateFolder,
        patience: float,
        take_over: bool,
        job_is_alive: Callable[[str], bool | None],
    ) -> None:
        self._folder = folder
        self._recorded: Owner | None = None
        try:
            self._descriptor = open_private(folder.lock, os.O_RDWR | os.O_CREAT)
        except OSError as error:
            raise StoreError(f"cannot write in the state folder {folder}: {error.strerror}") from None
        try:
            self._acquire(time.monotonic() + patience)
            owner = None if take_over else unseen_owner(folder)
            if owner and not (owner.allocation and job_is_alive(owner.allocation) is False):
                raise FolderOwnedError(
                    f"{folder} belongs to {owner}. Locks on this file system do not reach other hosts, so it "
                    "may be running; if you know that it is not, pass --take-over"
                )
        except BaseException:
            os.close(self._descriptor)
            raise

    def _acquire(self, deadline: float) -> None:
        while not _try_lock(self._descriptor, fcntl.F_WRLCK):
            owner = read_owner(self._folder) if is_owned(self._folder) else None
            # Readers and a command's matcher leave in a moment; a dead owner's record is being replaced.
            stays = owner and owner.purpose != "moment" and owner.process.is_alive() is not False
            if stays or time.monotonic() > deadline:
                advice = _ADVICE.get(owner.purpose, "") if owner else ""
                raise FolderOwnedError(
                    f"{self._folder} already belongs to {owner or 'another process'}{advice}"
                )
            time.sleep(0.01)

    def record(self, owner: Owner) -> None:
        write_json(self._folder.owner, owner)
        self._recorded = owner

    def confirm(self) -> None:
        """Raises if the folder is no longer ours.

        A file system that merely does not answer proves nothing.
        """
        try:
            is_same = os.path.samestat(os.fstat(self._descriptor), self._folder.lock.stat())
        except OSError as error:
            is_same = error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
        if not is_same:
            raise Dispossessed(f"the state folder {self._folder}, or its lock, was removed or replaced")
        if (owner := read_owner(self._folder)) not in (None, self._recorded):
            raise Dispossessed(f"{self._folder} was taken over by {owner}")

    def release(self) -> None:
        if self._recorded:
            with suppress(OSError):
                self._folder.owner.unlink()
        os.close(self._descriptor)


def _request(kind: int) -> bytes:
    return _FLOCK.pack(kind, os.SEEK_SET, 0, 0, 0)


def _try_lock(descriptor: int, kind: int) -> bool:
    # These reach other hosts on GPFS, where flock does not, and belong to the descriptor, not the process.
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _request(kind))
    except OSError as error:
        return error.errno in _NO_LOCKING  # Then the owner's record is all that there is to go by.
    return True
