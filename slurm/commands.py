"""Running Slurm's client commands, each within a deadline."""

import os
from collections.abc import Callable

from pilotage.core.errors import UnreachableError

DEADLINE_SECONDS = 20.0
_kills: set[Callable[[], None]] = set()


class SlurmError(UnreachableError):
    """Slurm gave no usable answer."""


def run_command(*argv: str) -> str:
    """The stdout of a Slurm command. Warnings on stderr count only if the command fails."""
    import subprocess  # Slow to import, and most processes never ask Slurm anything.

    # A user's default filters would hide the job that we ask about.
    preferences = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(preferences)}
    command = " ".join(argv)
    try:
        process = subprocess.Popen(
            argv,
            env=environ | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise SlurmError(f"cannot run {argv[0]}: {error.strerror}") from None
    with process:
        _kills.add(process.kill)
        try:
            stdout, stderr = process.communicate(timeout=DEADLINE_SECONDS)
        except subprocess.TimeoutExpired:
            raise SlurmError(f"`{command}` did not answer within {DEADLINE_SECONDS:g} s") from None
        finally:
            process.kill()
            _kills.discard(process.kill)
    if process.returncode:
        raise SlurmError(f"`{command}` exited with {process.returncode}: {stderr.strip()}")
    return stdout


def abandon_commands() -> None:
    """End the commands that other threads still wait for, so that none outlives this process."""
    for kill in list(_kills):
        kill()
