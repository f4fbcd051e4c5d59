"""What kind of file system holds a folder."""

import os
import re
from pathlib import Path

from msgspec import Struct

NODE_LOCAL = ("tmpfs", "ramfs", "overlay", "ext", "xfs", "btrfs", "zfs")
"""How the names of file systems begin that no other node sees."""


class MountEntry(Struct, frozen=True):
    point: str
    kind: str
    options: frozenset[str]


def mount_of(path: Path, table: str = "/proc/self/mounts") -> MountEntry | None:
    real, found = Path(os.path.realpath(path)), None
    try:
        lines = Path(table).read_text(errors="surrogateescape").splitlines()
    except OSError:
        return None
    for _, escaped, kind, options, *_ in map(str.split, lines):
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        if real.is_relative_to(point) and (found is None or len(point) >= len(found.point)):
            found = MountEntry(point, kind, frozenset(options.split(",")))
    return found
