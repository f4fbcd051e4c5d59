"""Results that no worker gives: for a job that never reached one, or whose worker went away."""

import time

from pilotage.ce.errors import launch_timed_out
from pilotage.ce.job import Job
from pilotage.ce.messages import Gone
from pilotage.ce.supervision.links import WorkerLink
from pilotage.core.model.states import Outcome
from pilotage.core.results import Fault, Result


def result_without_worker(worker: WorkerLink, job: Job, gone: Gone) -> Result | None:
    started_at = worker.started_at or gone.started_at
    if worker.ending and started_at is None:
        return unstarted(worker.ending.outcome, worker.ending.reason)
    if worker.ending:
        return Result(
            worker.ending.outcome, worker.ending.reason, started_at=started_at, ended_at=time.time()
        )
    if worker.pid is None:
        return no_worker(gone.cause)
    if worker.overdue and started_at is None:
        return unstarted(Outcome.LAUNCH_FAILED, launch_timed_out(job.launch_timeout))
    if not gone.had_job and worker.has_worked:
        return None  # It died while idle, and never read this job.
    reason = "its worker stopped answering" if worker.overdue else f"its worker died: {gone.cause}"
    return Result(Outcome.LOST, reason, started_at=started_at, ended_at=time.time())


def unstarted(outcome: Outcome, reason: str, fault: Fault | None = None) -> Result:
    outcome = Outcome.RETURNED if outcome is Outcome.INTERRUPTED else outcome
    return Result(outcome, reason, ended_at=time.time(), fault=fault)


def no_worker(cause: str) -> Result:
    return unstarted(Outcome.LAUNCH_FAILED, f"cannot start a worker: {cause}", Fault.PILOT)
