"""The node's own bash, mounted in a container with its loader and libraries.

It is the first thing to run in there, and tells the worker so. That needs nothing of the image, not even
a shell, and nothing installed on the node.
"""

import os
import re
from functools import cache
from typing import NamedTuple

from pilotage.ce.drivers.shell import find_bash
from pilotage.ce.processes.spawn import spawn
from pilotage.core.payload.binds import Bind

FOLDER = b"/.pilotage"


class HostShell(NamedTuple):
    binds: tuple[Bind, ...]
    words: tuple[bytes, ...]
    """The command that runs it inside the container."""


@cache
def host_shell() -> HostShell:
    bash = find_bash()
    binds = [Bind(bash, FOLDER + b"/bash", read_only=True)]
    words = [FOLDER + b"/bash"]
    for soname, path in re.findall(rb"^\s*(?:(\S+) => )?(/.*) \(0x\w+\)$", _list_libraries(bash), re.M):
        place = os.path.join(FOLDER, os.path.basename(soname or path))
        binds.append(Bind(os.path.realpath(path), place, read_only=True))
        if not soname or soname.startswith(b"/"):
            words[:0] = [place, b"--library-path", FOLDER]
    return HostShell(tuple(binds), tuple(words))


def _list_libraries(program: bytes) -> bytes:
    """Returns what `ldd` prints, which is nothing for a static program."""
    outlet, inlet = os.pipe()
    with open(outlet, "rb") as listing:
        try:
            env = {**os.environb, b"LD_TRACE_LOADED_OBJECTS": b"1", b"LD_PRELOAD": b""}
            pid = spawn(program, [program, b"-pc", b""], env, {1: inlet})
        finally:
            os.close(inlet)
        text = listing.read()
    os.waitpid(pid, 0)
    return text
