"""A folder in memory for the Open MPI ranks of one job on one pilot.

Open MPI names its segments by host, which pilots may share, and leaves them behind if it is ended.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pilotage.ce.scratch.shared_memory import record

_PREFIX = "pilotage-mpi-"
_COMPONENTS = (b"btl_vader", b"btl_sm", b"osc_sm", b"osc_rdma", b"osc_ucx")
_TIME_TO_LOCK = 60.0


@contextmanager
def shared_memory(
    name: str, private_folder: bytes, base: Path = Path("/dev/shm")
) -> Iterator[dict[bytes, bytes]]:
    """Yields the variables that name the folder. The first rank to leave removes it: the job is over."""
    _sweep(base)
    folder, variables = base / (_PREFIX + name), {}
    with ExitStack() as stack:
        with suppress(OSError):  # Open MPI then does as it does elsewhere.
            folder.mkdir(0o700, exist_ok=True)
            stack.enter_context(_locked(folder, fcntl.LOCK_SH))
            record(private_folder, os.fsencode(folder.name))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            variables = {b"OMPI_MCA_%s_backing_directory" % part: bytes(folder) for part in _COMPONENTS}
        yield variables


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[os.stat_result]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if (status := os.fstat(fd)).st_uid != os.geteuid():
            raise PermissionError(folder)
        fcntl.flock(fd, how)
        yield status
    finally:
        os.close(fd)


def _sweep(base: Path) -> None:
    """Remove those whose ranks were killed outright, and whose record went with their scratch space."""
    for folder in base.glob(_PREFIX + "*"):
        with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as status:
            if time.time() - status.st_mtime > _TIME_TO_LOCK:
                shutil.rmtree(folder)
