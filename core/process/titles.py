"""Process titles, so that `ps` tells what each process is doing."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache


def set_title(activity: str) -> None:
    _setter()(f"pilotage {activity}")
    # That also renames the process, and Slurm's linuxproc signals nothing at or below a name with a space.
    with suppress(OSError), open("/proc/self/comm", "wb", buffering=0) as name:
        name.write(b"pilotage")


@cache
def _setter() -> Callable[[str], None]:
    # Left alone, setproctitle overwrites /proc/PID/environ, which sites' clean-up scripts read.
    was_set = "SPT_NOENV" in os.environ
    os.environ.setdefault("SPT_NOENV", "1")
    from setproctitle import getproctitle, setproctitle

    getproctitle()
    if not was_set:
        del os.environ["SPT_NOENV"]
    return setproctitle
