"""Which worker a scratch folder belongs to. File locks may be missing, so the name of an empty file says."""

import os
import re
import time

from msgspec.structs import replace

from pilotage.core.process.identity import ProcessIdentity

_NAME = re.compile(rb"owner_([0-9]+)_([0-9]+)_([0-9a-f-]*)_([0-9]*)")


def own_name() -> bytes:
    """The file's name for this process: its pid, its start, the boot and the pid namespace."""
    own = ProcessIdentity.own()
    return b"owner_%d_%d_%s_%s" % (own.pid, own.started, *_boot_and_namespace(own))


def is_owner_file(name: bytes) -> bool:
    return _NAME.fullmatch(name) is not None


def is_dead(path: bytes) -> bool:
    """Whether the process that made this file has ended. In doubt it has not."""
    own, match = ProcessIdentity.own(), _NAME.fullmatch(os.path.basename(path))
    boot, namespace = _boot_and_namespace(own)
    if not (match and boot and match[3]):
        return False
    if match[3] != boot:  # A newer file is from another machine of the same name.
        return os.lstat(path).st_mtime < time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    owner = replace(own, pid=int(match[1]), started=int(match[2]))
    return match[4] == namespace and owner.is_alive() is False


def _boot_and_namespace(process: ProcessIdentity) -> tuple[bytes, bytes]:
    boot, _, namespace = process.kernel.encode().partition(b" ")
    return boot, re.sub(rb"\D", b"", namespace)
