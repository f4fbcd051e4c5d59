"""Running Slurm's client commands, each within a deadline."""

import os

DEADLINE_SECONDS = 20.0


class SlurmError(Exception):
    """Slurm gave no usable answer."""


def run_command(*argv: str) -> str:
    """The stdout of a Slurm command. Warnings on stderr count only if the command fails."""
    import subprocess  # Slow to import, and most processes never ask Slurm anything.

    # A user's default filters would hide the job that we ask about.
    preferences = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(preferences)}
    command = " ".join(argv)
    try:
        done = subprocess.run(
            argv,
            env=environ | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=DEADLINE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"`{command}` did not answer within {DEADLINE_SECONDS:g} s") from None
    except OSError as error:
        raise SlurmError(f"cannot run {argv[0]}: {error.strerror}") from None
    if done.returncode:
        raise SlurmError(f"`{command}` exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout
