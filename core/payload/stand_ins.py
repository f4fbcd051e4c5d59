"""The folders that hold our stand-ins for Slurm's commands, and telling them from the real ones."""

import os
import re
from collections.abc import Mapping

COMMANDS = ("sbatch", "srun", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "sshare")
_FOLDER = re.compile(r"/.*/tools/slurm-[0-9a-f]{12}/*")


def without_stand_ins(path: str) -> str:
    return ":".join(folder for folder in path.split(":") if not _FOLDER.fullmatch(folder))


def real_command(name: str, environ: Mapping[str, str]) -> str | None:
    """The path of Slurm's own command, if it is installed."""
    from shutil import which

    return which(name, path=without_stand_ins(environ.get("PATH", os.defpath)))
