"""What kind of file system holds a folder."""

import os
import re
from pathlib import Path

from msgspec import Struct

_HOST_LOCK_OPTIONS = {"nolock", "local_lock=all", "local_lock=posix", "localflock", "noflock", "nobrl"}
_HOST_LOCK_KINDS = ("fuse", "beegfs", "9p", "virtiofs", "vboxsf", "afs", "pvfs2")


class Mount(Struct, frozen=True):
    point: str
    kind: str
    options: frozenset[str]

    @property
    def locks_reach_other_hosts(self) -> bool:
        """True also of a local disk, which no other host can reach."""
        return not (self.options & _HOST_LOCK_OPTIONS or self.kind.startswith(_HOST_LOCK_KINDS))


def mount_of(path: Path, table: str = "/proc/self/mounts") -> Mount | None:
    real, found = Path(os.path.realpath(path)), None
    try:
        lines = Path(table).read_text(errors="surrogateescape").splitlines()
    except OSError:
        return None
    for _, escaped, kind, options, *_ in map(str.split, lines):
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        if real.is_relative_to(point) and (found is None or len(point) >= len(found.point)):
            found = Mount(point, kind, frozenset(options.split(",")))
    return found


def locks_reach_other_hosts(path: Path) -> bool:
    mount = mount_of(path)
    return mount is not None and mount.locks_reach_other_hosts
