"""The files that a job's MPI keeps in /dev/shm, and leaves there if it is killed.

They are recorded among the job's private files while it runs, so whoever removes its scratch space can
remove them too. A file is the job's if it has the name of an MPI segment, and one of the job's processes
has it open or mapped for writing. The job's other files in /dev/shm may be meant to stay.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from pilotage.ce.errors import LaunchError
from pilotage.ce.processes import tree
from pilotage.ce.scratch.removal import remove_tree
from pilotage.core.reading import read_or_empty

FOLDER = b"/dev/shm/"
_RECORD = b"/shared-memory"
# Those of Open MPI, MPICH, Intel MPI, UCX and PSM.
_SEGMENT = re.compile(
    rb"((vader_segment|sm_segment|osc_sm|osc_rdma|osc_ucx|open_mpi|psm[23]?_shm)\."
    rb"|mpich_(s_)?shar_tmp|Intel_MPI_|ucx_shm_posix_)\S+"
)
_MAPPED = re.compile(rb"^\S+ .w.s .* /dev/shm/(\S+)$", re.MULTILINE)


class SegmentWatch:
    """Records the segments of this process's descendants."""

    def __init__(self, private_folder: Callable[[], bytes]) -> None:
        self._private_folder = private_folder
        self._seen: set[tuple[bytes, int]] = set()

    def look(self) -> None:
        """A segment's maker holds it from the start, so each needs to be examined only once."""
        with suppress(OSError, LaunchError), os.scandir(FOLDER) as entries:
            present = {(entry.name, entry.inode()) for entry in entries if _SEGMENT.fullmatch(entry.name)}
            new, self._seen = {name for name, _ in present - self._seen}, present
            if new:
                for pid in tree.own_descendants():
                    for name in new.intersection(_written_by(pid)):
                        new.remove(name)
                        record(self._private_folder(), name)


def _written_by(pid: int) -> Iterator[bytes]:
    """Descriptors come first, since a segment is mapped before it is closed."""
    with suppress(OSError), os.scandir(b"/proc/%d/fd" % pid) as links:
        for link in links:
            with suppress(OSError):
                target = os.readlink(link)
                if target.startswith(FOLDER) and os.lstat(link).st_mode & stat.S_IWUSR:
                    yield target.removeprefix(FOLDER)
    yield from _MAPPED.findall(tree.read_proc(pid, "maps"))


def make_folder(private_folder: bytes) -> bytes | None:
    """Makes a folder in /dev/shm that is removed with the job. Returns a link to it, or None if it cannot."""
    with suppress(OSError):
        os.mkdir(FOLDER + (name := b"pilotage-pod-" + os.urandom(8).hex().encode()), 0o700)
        record(private_folder, name)
        # The runtime skips a bind whose source is spelt /dev/..., taking it for mounted already.
        os.symlink(FOLDER + name, link := private_folder + b"/shm")
        return link
    return None


def record(private_folder: bytes, name: bytes) -> None:
    """The inode is recorded too, since another job may come to use the same name."""
    with suppress(OSError), open(private_folder + _RECORD, "ab") as file:
        file.write(b"%d %s\n" % (os.lstat(FOLDER + name).st_ino, name))


def remove_recorded(private_folder: bytes) -> None:
    """To be called once the job's processes are gone."""
    for inode, name in re.findall(rb"(?m)^([0-9]+) (\w[^/\s]*)\n", read_or_empty(private_folder + _RECORD)):
        with suppress(OSError):
            found = os.lstat(FOLDER + name)
            if (found.st_ino, found.st_uid) == (int(inode), os.geteuid()):
                remove_tree(FOLDER + name)
