"""A temporary folder, and a guarantee that no process started within it outlives it."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pilotage.ce.processes import linux, tree
from pilotage.ce.scratch.removal import remove_tree


@contextmanager
def contained_folder() -> Iterator[Path]:
    """The caller must have no other children: this adopts orphans, and in the end kills all below it."""
    linux.adopt_orphans()
    folder = tempfile.mkdtemp(prefix="pilotage-repro-")
    try:
        yield Path(folder)
    finally:
        _kill_descendants()
        remove_tree(os.fsencode(folder))


def _kill_descendants() -> None:
    with suppress(ChildProcessError):  # None is left.
        while True:
            tree.kill_trees(tree.own_children())
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(0.005)


def is_running(pid: int) -> bool:
    return tree.field(tree.read_proc(pid, "status"), b"State") not in (b"Z", b"X", b"0")


def live_descendants(root: int) -> list[int]:
    """One whose parent dies meanwhile can be missed."""
    return list(filter(is_running, tree.with_descendants([root])[1:]))


def descends_from(pid: int, ancestor: int) -> bool:
    while (pid := int(tree.field(tree.read_proc(pid, "status"), b"PPid"))) not in (0, ancestor):
        pass
    return pid == ancestor
