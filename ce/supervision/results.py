"""Results that the pool does not just pass on: it holds them for their output, or has to make them itself."""

from time import monotonic, time

from msgspec import Struct

from pilotage.ce.errors import launch_timed_out
from pilotage.ce.job import Job, Key
from pilotage.ce.messages import Abandon, Gone, Saved
from pilotage.ce.supervision.links import NEVER, WorkerLink
from pilotage.ce.verdict import with_output
from pilotage.core.model.states import Outcome
from pilotage.core.results import Fault, Result

_SHORTEST_WAIT = 1.0


class _HeldResult(Struct):
    result: Result
    worker: WorkerLink
    number: int
    instead: Outcome = Outcome.LOST
    """The outcome in place of a success, if the output is given up."""
    give_up_at: float = NEVER


class UnsavedResults:
    """Holds each result until its worker says that the output is safe, and then adds it to `results`."""

    def __init__(self, results: dict[Key, Result]) -> None:
        self._results = results
        self.held: dict[Key, _HeldResult] = {}
        self.new: dict[Key, None] = {}
        """The held results that the caller has not been told of."""
        self.troubles: dict[WorkerLink, str] = {}
        self.next_deadline = NEVER

    def hold(self, key: Key, result: Result, worker: WorkerLink, number: int) -> None:
        self.held[key] = _HeldResult(result, worker, number)
        worker.unsaved[number], self.new[key] = key, None

    def note_saved(self, worker: WorkerLink, saved: Saved) -> None:
        if (key := worker.unsaved.get(saved.number)) is not None:
            self._release(key, saved.receipt, saved.lost)

    def limit(self, key: Key, seconds: float, instead: Outcome | None = None) -> None:
        """The job is being ended, so it cannot wait for its output for ever."""
        held = self.held[key]
        if instead is not None and held.give_up_at == NEVER:
            held.instead = instead
        elif held.give_up_at == NEVER:
            return
        held.give_up_at = min(held.give_up_at, monotonic() + max(seconds, _SHORTEST_WAIT))
        self.next_deadline = min(self.next_deadline, held.give_up_at)

    def check_deadlines(self) -> None:
        now = monotonic()
        for key, held in [each for each in self.held.items() if each[1].give_up_at <= now]:
            held.worker.send(Abandon(held.number))
            self._release(key, None, self.troubles.get(held.worker, "its output was not written in time"))
        self.next_deadline = min((held.give_up_at for held in self.held.values()), default=NEVER)

    def lose_worker(self, worker: WorkerLink, cause: str) -> None:
        self.troubles.pop(worker, None)
        for key in list(worker.unsaved.values()):
            self._release(key, None, f"its worker died before the output was safe: {cause}")

    def _release(self, key: Key, receipt: int | None, lost: str | None) -> None:
        held = self.held.pop(key)
        del held.worker.unsaved[held.number]
        self.new.pop(key, None)
        self._results[key] = with_output(held.result, receipt, lost, held.instead)


def result_without_worker(worker: WorkerLink, job: Job, gone: Gone) -> Result | None:
    """Returns None if the worker died while idle and never read the job, which can then go to another."""
    started_at, ending = worker.started_at or gone.started_at, worker.ending
    if ending and started_at is None:
        return unstarted(ending.outcome, ending.reason)
    if ending:
        return Result(ending.outcome, ending.reason, started_at=started_at, ended_at=time())
    if worker.pid is None:
        return no_worker(gone.cause)
    if worker.overdue and started_at is None:
        return unstarted(Outcome.LAUNCH_FAILED, launch_timed_out(job.launch_timeout))
    if not gone.had_job and worker.has_worked:
        return None
    reason = "its worker stopped answering" if worker.overdue else f"its worker died: {gone.cause}"
    return Result(Outcome.LOST, reason, started_at=started_at, ended_at=time())


def unstarted(outcome: Outcome, reason: str, fault: Fault | None = None) -> Result:
    outcome = Outcome.RETURNED if outcome is Outcome.INTERRUPTED else outcome
    return Result(outcome, reason, ended_at=time(), fault=fault)


def no_worker(cause: str) -> Result:
    return unstarted(Outcome.LAUNCH_FAILED, f"cannot start a worker: {cause}", Fault.PILOT)
