"""Setting up a job that is a batch script, as Slurm's own daemon would."""

import os
import time
from functools import partial
from typing import cast

from msgspec.structs import replace

from pilotage.ce.attempt import Attempt
from pilotage.core.model.batch_job import interpreter_of
from pilotage.core.model.states import Outcome

_CAUSES = {Outcome.CANCELLED: b"", Outcome.TIMED_OUT: b" DUE TO TIME LIMIT"}


def prepare_script(attempt: Attempt, script: bytes) -> None:
    """Its interpreter is started by name, since scratch may be mounted with noexec."""
    path = attempt.scratch.write_private(b"slurm_script", script)
    os.chmod(path, 0o700)
    arguments = cast(tuple[bytes, ...], attempt.job.command)[1:]
    attempt.job = replace(attempt.job, command=(*interpreter_of(script), path, *arguments))
    attempt.on_ending = partial(_note_ending, attempt)


def _note_ending(attempt: Attempt, outcome: Outcome) -> None:
    """People and tools search a job's output for Slurm's words."""
    if outcome in _CAUSES and attempt.started_at is not None:
        job, node = (attempt.env.get(name, b"") for name in (b"SLURM_JOB_ID", b"SLURMD_NODENAME"))
        now = time.strftime("%Y-%m-%dT%H:%M:%S").encode()
        line = b"slurmstepd: error: *** JOB %s ON %s CANCELLED AT %s%s ***\n"
        attempt.capture.add_to_stderr(line % (job, node, now, _CAUSES[outcome]))
