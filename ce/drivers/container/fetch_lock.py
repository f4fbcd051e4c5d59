"""The lock on fetching an image. It only saves work: two fetches at once do each other no harm."""

import fcntl
import os
from contextlib import suppress

from pilotage.ce.processes import tree
from pilotage.ce.scratch.removal import remove_tree


class FetchLock:
    """A file lock or, where those fail, a link that names a living process of this host."""

    def __init__(self, image_path: bytes) -> None:
        self._lock = os.open(image_path + b".lock", os.O_RDWR | os.O_CREAT, 0o666)
        # A shared cache's locks may not reach other hosts, so each host has names of its own.
        self._stem = b"%s.%s" % (image_path, os.fsencode(os.uname().nodename))
        self._link = self._stem + b".turn"
        self._name = _name_of(os.getpid())
        self._folder: bytes | None = None

    def take(self) -> bytes | None:
        """The path of a folder for the unfinished image, or None while another holds the lock."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        except OSError:
            if self._make_link():
                self._folder = self._folder_of(self._name)
        else:
            self._folder = self._stem + b".part"
        return self._folder

    def close(self) -> None:
        if self._folder is not None:
            remove_tree(self._folder)
            self._remove_link(self._name)
        os.close(self._lock)

    def _make_link(self) -> bool:
        with suppress(FileExistsError):
            os.symlink(self._name, self._link)
            return True
        with suppress(FileNotFoundError):
            holder = os.readlink(self._link)
            if holder == self._name or holder != _name_of(int(holder.partition(b"-")[0])):
                remove_tree(self._folder_of(holder))
                self._remove_link(holder)
        return False

    def _remove_link(self, holder: bytes) -> None:
        with suppress(OSError):
            if os.readlink(self._link) == holder:
                os.unlink(self._link)

    def _folder_of(self, holder: bytes) -> bytes:
        return b"%s.%s.part" % (self._stem, holder.replace(b"/", b"_"))


def _name_of(pid: int) -> bytes:
    """The name includes the start time, since the number of a dead process is used again."""
    return b"-".join([b"%d" % pid, *tree.read_proc(pid, "stat").rpartition(b")")[2].split()[19:20]])
