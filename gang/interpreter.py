"""Running our own modules in a job's environment."""

import os
import sys


def own_module(name: str) -> list[str]:
    """A job's PYTHONPATH and PYTHONHOME are not meant for us, but the pilot's may be."""
    if sys.flags.ignore_environment or not os.environ.keys() & {"PYTHONPATH", "PYTHONUSERBASE"}:
        return [sys.executable, "-I" if sys.flags.isolated else "-EP", "-m", name]
    folders = [folder for folder in sys.path if os.path.isabs(folder)]
    start = (
        f"import sys; sys.path[:] = {folders!a}; import runpy; runpy.run_module({name!a}, None, '__main__')"
    )
    return [sys.executable, "-EP", "-c", start]


def given_environment() -> dict[bytes, bytes]:
    """The environment that this process started with. Python adds to `os.environ` in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        return {name: value for name, is_set, value in entries if name and is_set}


def exit_code(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode
