"""Removing a job's folder, whatever modes, depth, links or mounts the job has left in it."""

import errno
import os
from contextlib import suppress

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: bytes) -> bool:
    """Remove all that can be, and tell whether it is gone. Follows no link and enters no mount.

    Holds one descriptor and does not recurse, so that depth is no limit.
    """
    parent, name = os.path.split(path)
    try:
        here = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    except OSError:
        return not os.path.lexists(path)
    above: list[tuple[os.stat_result, str, list[str]]] = []
    names = [os.fsdecode(name)]
    try:
        while names or above:
            if not names:
                expected, emptied, names = above.pop()
                here = _move(here, os.open("..", os.O_PATH, dir_fd=here))
                if not os.path.samestat(os.fstat(here), expected):
                    break  # Someone moved the folder, and this is no longer our tree.
                _remove_entry(here, emptied)
            elif _remove_entry(here, entry := names.pop()) and (below := _enter(here, entry)) is not None:
                above.append((os.fstat(here), entry, names))
                here = _move(here, below)
                names = os.listdir(here)
    except OSError:
        pass  # The answer below says that something is left.
    finally:
        os.close(here)
    return not os.path.lexists(path)


def _move(old: int, new: int) -> int:
    os.close(old)
    return new


def _remove_entry(folder: int, name: str) -> bool:
    """True if it is a folder that must be emptied first. A mount point gives EBUSY instead."""
    try:
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            os.rmdir(name, dir_fd=folder)
    except OSError as error:
        return error.errno in (errno.ENOTEMPTY, errno.EEXIST)
    return False


def _enter(folder: int, name: str) -> int | None:
    with suppress(OSError):
        os.chmod(name, 0o700, dir_fd=folder)
    try:
        return os.open(name, _OPEN_FOLDER, dir_fd=folder)
    except OSError:
        return None
