"""The control groups that this process is in, and whether one is the user's to divide."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pilotage.ce.processes.cgroups import OTHERS
from pilotage.core.reading import read_or_empty

_SYSTEMD_PATIENCE = 2.0


def own_cgroups(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """The folders of this process's control group and of each one above it, in either version."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                for level in (Path(group), *Path(group).parents):
                    yield root / f"sys/fs/cgroup/{controllers}/{level}"


def delegated_cgroup(root: Path = Path("/")) -> Path | None:
    """This process's group, if it was handed to the user. Root could write to any, and so takes none."""
    group, user = next(own_cgroups("memory", root), None), os.geteuid()
    if group is None or user == 0:
        return None
    if group.name == OTHERS.decode():  # Another pilot has divided it already.
        group = group.parent
    if b"memory" not in read_or_empty(bytes(group / "cgroup.controllers")).split():
        return None
    if group.stat().st_uid != user:
        return None
    return group if group.parent.stat().st_uid != user or _systemd_delegates(group.name) else None


def _systemd_delegates(unit: str) -> bool:
    """The user owns all the groups of their own systemd, which yet manages most of them itself."""
    words = ["systemctl", "--user", "show", "--property=Delegate", "--value", "--", unit]
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SYSTEMD_PATIENCE, check=False
        )
        return answer.stdout.strip() == b"yes"
    return False
