"""Whether a state folder is this user's alone. Whoever can change it can run commands as that user."""

import os
import shlex
import stat
from contextlib import suppress
from pathlib import Path

from pilotage.core.errors import InputError
from pilotage.core.text import printable

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_OTHERS_ENTER = stat.S_IXGRP | stat.S_IXOTH
_OTHERS_ANYTHING = stat.S_IRWXG | stat.S_IRWXO
_BELIEVED = ("access.json", "store.db", "store.db-wal", "spool", "output", "leases", "tools", "images")


def require_private(folder: Path, status: os.stat_result) -> None:
    """Raises InputError unless it is. One that holds nothing but private files of ours is made so."""
    shown = printable(str(folder))
    if status.st_uid != os.geteuid() and status.st_uid != _own_id_in(folder):
        raise InputError(f"the state folder {shown} belongs to another user: give a --dir of your own")
    if status.st_mode & _OTHERS_WRITE and _holds_only_private_files(folder, status.st_uid):
        with suppress(PermissionError):
            folder.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS_ANYTHING)
        status = folder.stat()
    if status.st_mode & _OTHERS_WRITE:
        raise _open_to_others(folder, f"the state folder {shown}")
    for path in (folder / name for name in _BELIEVED):
        with suppress(FileNotFoundError):
            entry = path.lstat()
            if entry.st_uid != status.st_uid:
                raise InputError(f"{printable(str(path))} was put there by another user: give another --dir")
            if status.st_mode & _OTHERS_ENTER and path.stat().st_mode & _OTHERS_WRITE:
                raise _open_to_others(folder, printable(str(path)))


def _own_id_in(folder: Path) -> int | None:
    """The owner that our files get there. An NFS server may know us by another number."""
    from tempfile import TemporaryFile

    with suppress(PermissionError), TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_uid
    return None


def _holds_only_private_files(folder: Path, owner: int) -> bool:
    """Any other may be shared on purpose, and is not ours to close."""
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if (entry := path.lstat()).st_uid != owner or entry.st_mode & _OTHERS_ANYTHING:
                return False
    return True


def _open_to_others(folder: Path, what: str) -> InputError:
    return InputError(
        f"others can write to {what}, and so could run commands as you: give another --dir or, "
        f"if you trust what is in it, run `chmod go= {printable(shlex.quote(str(folder)))}`"
    )
