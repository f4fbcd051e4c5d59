"""Names a process so that it is never confused with another host's, or with a reuse of its pid."""

import os
import re
from functools import cache

from msgspec import Struct


class ProcessIdentity(Struct, frozen=True):
    """A pid, with all that is needed to tell later whether it is still the same process."""

    host: str
    pid: int
    kernel: str = ""
    """The boot and the pid namespace: within these, a pid can be looked up."""
    started: int = 0

    @classmethod
    def own(cls) -> "ProcessIdentity":
        pid = os.getpid()
        return cls(os.uname().nodename, pid, _kernel(), _start_ticks(pid) or 0)

    def is_alive(self) -> bool | None:
        """None if it cannot be seen from here."""
        if not self.kernel or self.kernel != _kernel():
            return None
        return _start_ticks(self.pid) == self.started

    def predates_boot(self) -> bool:
        """Whether a host of this name ran it, but before its last boot."""
        boots = self.kernel.split()[:1], _kernel().split()[:1]
        return self.host == os.uname().nodename and all(boots) and boots[0] != boots[1]

    def as_file_name(self) -> str:
        """All but the host, in characters that any file system takes."""
        boot, _, namespace = self.kernel.partition(" ")
        return f"{self.pid}_{self.started}_{boot}_{namespace.strip('pid:[]')}"

    @classmethod
    def from_file_name(cls, name: str) -> "ProcessIdentity | None":
        """Taken to be a process of this host."""
        if not (match := re.fullmatch(r"([0-9]+)_([0-9]+)_([0-9a-f-]*)_([0-9]*)", name)):
            return None
        pid, started, boot, namespace = match.groups()
        return cls(os.uname().nodename, int(pid), boot and f"{boot} pid:[{namespace}]", int(started))


@cache
def _kernel() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _start_ticks(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return int(fields[19]) if fields and fields[0] not in (b"Z", b"X") else None
