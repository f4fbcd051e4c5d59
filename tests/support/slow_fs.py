"""Makes one folder hang or fail as NFS and Lustre can, for the processes that are given `env`.

faults = SlowFs(pilotage.state)
pilotage.start_matcher(env=faults.env)
with faults.fail("sync", "store.db", errno.EIO):
    faults.wait_for_hit()
"""

import hashlib
import os
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from waiting import wait_until

_SOURCE = Path(__file__).parents[1] / "testbed/slowfs.c"
_WAIT = -1


@cache
def _library():
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    library = _SOURCE.parents[2] / f"build/slowfs-{digest}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", draft, _SOURCE, "-ldl"], check=True)
        draft.replace(library)
    return library


class SlowFs:
    """A `call` is open, stat, enter, name, list, read, write, sync, close or *; `part` is part of its path.

    Each object has its own switches, so that two groups of processes can see different faults.
    """

    def __init__(self, root, lock_errno=0):
        root = Path(root).resolve()
        self._control = Path(tempfile.mkdtemp(prefix="slowfs-", dir=root.parent))
        self._rules = []
        (self._control / "hits").touch()
        self.env = {
            "LD_PRELOAD": f"{_library()} {os.environ.get('LD_PRELOAD', '')}".strip(),
            "SLOWFS_ROOT": str(root),
            "SLOWFS_CTL": str(self._control),
            "SLOWFS_LOCK": str(lock_errno),
        }

    def hang(self, call="*", part="/"):
        return self.fail(call, part, _WAIT)

    @contextmanager
    def fail(self, call, part, errno):
        (self._control / "hits").write_text("")
        rule = f"{call} {part} {errno}\n"
        self._set_rules([*self._rules, rule])
        try:
            yield
        finally:
            self._rules.remove(rule)
            self._set_rules(self._rules)

    def hits(self, pid=None):
        """The call and path of each that was made to wait or fail since the newest fault began."""
        lines = (line.split(" ", 2) for line in (self._control / "hits").read_text().splitlines())
        return [(call, path) for caller, call, path in lines if pid in (None, int(caller))]

    def callers(self):
        """The pids behind `hits`."""
        return {int(line.split()[0]) for line in (self._control / "hits").read_text().splitlines()}

    def wait_for_hit(self, pid=None):
        return wait_until(lambda: self.hits(pid), 60, "a call to meet the fault")

    def _set_rules(self, rules):
        self._rules = rules
        (draft := self._control / "fail.new").write_text("".join(rules))
        draft.replace(self._control / "fail")
