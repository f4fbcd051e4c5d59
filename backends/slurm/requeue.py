"""A requeued job keeps its ID. Its runs are told apart by the number of restarts before each."""

from collections.abc import Mapping

from pilotage.backends.commands import run_command
from pilotage.backends.interface import BackendError


def own_restarts(environ: Mapping[str, str]) -> int:
    count = environ.get("SLURM_RESTART_COUNT", "")
    return int(count) if count.isdecimal() else 0


def was_requeued(job_id: str, restarts: int) -> bool:
    """Whether Slurm says that the run which followed that many restarts is over."""
    try:
        listing = run_command(
            "squeue", "--noheader", "--all", f"--jobs={job_id}", "--Format=JobID,RestartCnt"
        )
    except BackendError:
        return False
    rows = (line.split() for line in listing.splitlines())
    return any(row[0] == job_id and int(row[1]) > restarts for row in rows if row[1:] and row[1].isdecimal())
