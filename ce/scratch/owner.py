"""Which worker a scratch folder belongs to. File locks may be missing, so the name of an empty file says."""

import os
import time

from pilotage.core.process.identity import ProcessIdentity

_PREFIX = b"owner_"


def own_name() -> bytes:
    """The file's name for this process."""
    return _PREFIX + ProcessIdentity.own().as_file_name().encode()


def is_owner_file(name: bytes) -> bool:
    return _owner(name) is not None


def is_dead(path: bytes) -> bool:
    """Whether the process that made this file has ended. In doubt it has not."""
    owner = _owner(os.path.basename(path))
    if owner is not None and owner.predates_boot():  # A newer file is from another machine of the same name.
        return os.lstat(path).st_mtime < time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return owner is not None and owner.is_alive() is False


def _owner(name: bytes) -> ProcessIdentity | None:
    rest = os.fsdecode(name.removeprefix(_PREFIX))
    return ProcessIdentity.from_file_name(rest) if name.startswith(_PREFIX) else None
