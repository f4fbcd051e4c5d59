"""Each way of running copies of a command. It starts in an empty folder, and returns its wall seconds."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parent / "build/benchmarks"
HYPERQUEUE_VERSION = "0.27.0"


class Unavailable(Exception):
    """A peer cannot run on this machine."""


@dataclass(frozen=True)
class Contender:
    name: str
    measure: Callable[[int, int, Sequence[str]], float]  # Of jobs, slots and command.
    share_of_jobs: float = 1.0


def _run(*argv: str | Path, stdin: str = "") -> str:
    # Pilotage is measured with its defaults, locally, even from inside an allocation.
    environ = {
        name: value for name, value in os.environ.items() if not name.startswith(("PILOTAGE_", "SLURM"))
    }
    done = subprocess.run(argv, input=stdin, env=environ, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, argv))} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def _time(*argv: str | Path, stdin: str = "") -> float:
    start = time.perf_counter()
    _run(*argv, stdin=stdin)
    return time.perf_counter() - start


def _require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise Unavailable(f"needs {' and '.join(missing)} on PATH")


def _pilotage_array(jobs: int, slots: int, command: Sequence[str]) -> float:
    return _time(
        HERE.parent / "bin/pilotage", "run", "-j", str(slots), "--array", f"1-{jobs}", "--", *command
    )


def _pilotage_list(jobs: int, slots: int, command: Sequence[str]) -> float:
    Path("tasks.txt").write_text(f"{shlex.join(command)}\n" * jobs)
    return _time(HERE.parent / "bin/pilotage", "run", "-j", str(slots), "tasks.txt")


def _hyperqueue(jobs: int, slots: int, command: Sequence[str]) -> float:
    _require("unshare", "ip")
    venv = CACHE / f"hyperqueue-{HYPERQUEUE_VERSION}"
    if not (venv / "installed").exists():
        _run(sys.executable, "-m", "venv", "--clear", venv)
        _run(venv / "bin/python", "-m", "pip", "install", f"hyperqueue=={HYPERQUEUE_VERSION}")
        (venv / "installed").touch()
    # Its server listens on every address, so it gets a network with loopback alone.
    isolated = [
        "unshare",
        "-rn" if os.geteuid() else "-n",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    ]
    return float(
        _run(*isolated, venv / "bin/python", HERE / "time_hyperqueue.py", str(jobs), str(slots), *command)
    )


def _xargs(jobs: int, slots: int, command: Sequence[str]) -> float:
    return _time("xargs", f"-P{slots}", "-I{}", *command, stdin="job\n" * jobs)


def _parallel(jobs: int, slots: int, command: Sequence[str]) -> float:
    _require("parallel")
    return _time(
        "parallel", f"-j{slots}", "--joblog", "log", "-N0", "--quote", *command, stdin="job\n" * jobs
    )


def _spawn_loop(jobs: int, slots: int, command: Sequence[str]) -> float:
    _require("cc")
    _run("cc", "-O2", "-pthread", "-o", "spawn_loop", HERE / "spawn_loop.c")
    return _time("./spawn_loop", str(jobs), str(slots), *command)


PILOTAGE_ARRAY = Contender("pilotage array", _pilotage_array)
PILOTAGE_LIST = Contender("pilotage task list", _pilotage_list)
HYPERQUEUE = Contender("hyperqueue", _hyperqueue)
XARGS = Contender("xargs", _xargs)
PARALLEL = Contender("parallel", _parallel, share_of_jobs=0.1)  # Too slow to wait for at full size.
SPAWN_LOOP = Contender("posix_spawn loop", _spawn_loop)
