"""The folders that hold our stand-ins for Slurm's commands, and telling them from the real ones."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pilotage.core.errors import InputError
from pilotage.core.text import printable

COMMANDS = ("sbatch", "srun", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "sshare")
HANDLER_MODULE = "pilotage.integrations.slurm"
OUTER_ALLOCATION = "PILOTAGE_OUTER_ALLOCATION"
"""In a batch job, whose Slurm variables are its own: the ID of its pilot's allocation, and its restarts."""
BASHRC = "bashrc"
_FOLDER = re.compile(r"/.*/tools/slurm-[0-9a-f]{12}/*")
_LONGEST_FIRST_LINE = 127
# A user's ~/.bashrc often loads the site's Slurm, which would then come first.
_BASHRC_TEXT = """[ ! -r ~/.bashrc ] || . ~/.bashrc
PATH=${BASH_SOURCE%/*}:$PATH
PS1="(as-slurm) $PS1"
"""


def without_stand_ins(path: str) -> str:
    return ":".join(folder for folder in path.split(":") if not _FOLDER.fullmatch(folder))


def with_real_commands(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: without_stand_ins(value) if name == "PATH" else value for name, value in environ.items()}


def real_command(name: str, environ: Mapping[str, str] = os.environ) -> str | None:
    """The path of Slurm's own command, if it is installed."""
    from shutil import which

    return which(name, path=without_stand_ins(environ.get("PATH", os.defpath)))


def lay_out(state_folder: str, handler: Sequence[str], server: str = "", submitter: str = "") -> str:
    """Returns the folder to put on a PATH. `handler` is the argv that runs HANDLER_MODULE.

    All that the stand-ins need is written into them, since tools clear the environment and change folders.
    """
    from hashlib import blake2b
    from pathlib import Path

    program = Path(__file__).with_name("stand_in_program.py").read_text()
    given = state_folder, server, submitter, list(handler)
    files = {name: f"{_first_lines()}{program}\n\nmain{(name, *given)!a}\n" for name in COMMANDS}
    files[BASHRC] = _BASHRC_TEXT
    folder = f"{state_folder}/tools/slurm-{blake2b(ascii(files).encode(), digest_size=6).hexdigest()}"
    if ":" in folder:
        raise InputError(f"{printable(state_folder)} has a colon, so it cannot be on a PATH: change --dir")
    for parent in (os.path.dirname(folder), folder):
        with suppress(FileExistsError):
            os.mkdir(parent, 0o700)
    for name in files.keys() - os.listdir(folder):
        draft = f"{folder}/.{os.urandom(8).hex()}"
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT, 0o700 if name in COMMANDS else 0o600), "wb"
        ) as file:
            file.write(os.fsencode(files[name]))
        os.rename(draft, f"{folder}/{name}")
    # A shell would pass over ours, and `scancel -u` would then cancel real jobs.
    if not os.access(f"{folder}/{COMMANDS[0]}", os.X_OK):
        raise InputError(f"programs may not run from {printable(state_folder)} (noexec): change --dir")
    return folder


def _first_lines() -> str:
    """A shell in between would change the environment a little, so it is only for a path that needs it."""
    from shlex import quote

    line = f"#!{sys.executable} -IS\n"
    if len(os.fsencode(line)) <= _LONGEST_FIRST_LINE and len(line.split()) == 2:
        return line
    return f"#!/bin/bash -p\n'''exec' {quote(sys.executable)} -IS \"$0\" \"$@\"\n' '''\n"
