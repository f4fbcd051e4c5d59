"""What `pilotage doctor` checks of Slurm."""

import os
from collections.abc import Iterator

from pilotage.backends.interface import BackendError
from pilotage.backends.slurm.allocation import own_layout, with_real_job
from pilotage.backends.slurm.queries import kill_wait, run_command
from pilotage.core.model.finding import Finding
from pilotage.core.text import printable
from pilotage.core.units import format_duration, plural

_SHORT_KILL_WAIT = 5
_TIME_TO_CLEAN_UP = 2


def examine(grace: float | None) -> Iterator[Finding]:
    yield (controller := _controller())
    if controller.level == "ok":
        yield _kill_wait(grace)


def _controller() -> Finding:
    try:
        version = run_command("srun", "--version").strip()
        run_command("scontrol", "ping")
        layout = own_layout(os.environ)
    except BackendError as error:
        problem = printable("; ".join(str(error).splitlines()), 400)
        if with_real_job(os.environ).get("SLURM_JOB_ID"):
            return Finding("slurm", "failed", problem)
        return Finding("slurm", "warning", f"only runs on this machine will work: {problem}")
    if layout is None:
        return Finding("slurm", "ok", f"{version} answers; a run from here uses this machine only")
    size = f"{plural(len(layout.nodes), 'node')} and {plural(sum(layout.cpus), 'CPU')}"
    return Finding(
        "slurm", "ok", f"{version} answers; a run from here uses the {size} of job {layout.job_id}"
    )


def _kill_wait(grace: float | None) -> Finding:
    if (seconds := kill_wait()) is None:
        advice = "Slurm does not tell its KillWait; set --grace a few seconds below it"
        return Finding("kill-wait", "warning", advice)
    fact = f"KillWait is {format_duration(seconds)}"
    if grace is not None and grace > seconds - _TIME_TO_CLEAN_UP:
        risk = f"a --grace of {format_duration(grace)} leaves no time to clean up"
    elif seconds < _SHORT_KILL_WAIT:
        risk = "there may be no time to clean up"
    else:
        return Finding("kill-wait", "ok", fact)
    return Finding("kill-wait", "warning", f"{fact}: after scancel, {risk}")
