"""Prints what this process's platform is, as JSON. It runs beside Pilotage and as its job."""

import ctypes
import errno
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

PIDFD_OPEN = 434


def pidfd_open():
    found = ctypes.CDLL(None, use_errno=True).syscall(PIDFD_OPEN, os.getpid(), 0)
    return "works" if found >= 0 else errno.errorcode[ctypes.get_errno()]


facts = {
    "python": f"{sys.version_info.major}.{sys.version_info.minor}",
    "from_conda": Path(sys.base_prefix, "conda-meta").is_dir(),
    "sqlite": sqlite3.sqlite_version.rpartition(".")[0],
    "uid": os.geteuid(),
    "home_is_read_only": bool(os.statvfs(Path.home()).f_flag & os.ST_RDONLY),
    "pidfd_open": pidfd_open(),
    "slurm": subprocess.check_output(["srun", "--version"], text=True).split()[1].rpartition(".")[0],
}
print(json.dumps(facts))
