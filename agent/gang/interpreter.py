"""Our own modules, run amid a job's variables."""

import os
import sys


def own_module(name: str) -> list[str]:
    """A job's PYTHONPATH and PYTHONHOME are not meant for us, unless the pilot itself relies on them."""
    if sys.flags.isolated:
        return [sys.executable, "-I", "-m", name]
    relies = not sys.flags.ignore_environment and os.environ.keys() & {"PYTHONPATH", "PYTHONUSERBASE"}
    return [sys.executable, "-P" if relies else "-EP", "-m", name]


def given_environment() -> dict[bytes, bytes]:
    """As this process was started with it: Python adds to `os.environ` in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        return {name: value for name, is_set, value in entries if name and is_set}


def exit_code(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode
