"""Results that the pool holds back until their output is safe."""

from time import monotonic

from msgspec import Struct

from pilotage.ce.job import Key
from pilotage.ce.messages import Abandon, Saved
from pilotage.ce.supervision.links import NEVER, WorkerLink
from pilotage.ce.verdict import with_output
from pilotage.core.model.states import Outcome
from pilotage.core.results import Result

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
        self._keys: dict[tuple[str, int], Key] = {}
        self.new: dict[Key, None] = {}
        """The held results that the caller has not been told of."""
        self.troubles: dict[WorkerLink, str] = {}
        self.next_deadline = NEVER

    def hold(self, key: Key, result: Result, worker: WorkerLink, number: int) -> None:
        self.held[key] = _HeldResult(result, worker, number)
        self._keys[worker.name, number], self.new[key] = key, None
        worker.unsaved += 1

    def note_saved(self, worker: WorkerLink, saved: Saved) -> None:
        if (key := self._keys.get((worker.name, saved.number))) is not None:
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
        for key in [key for key, held in self.held.items() if held.worker is worker]:
            self._release(key, None, f"its worker died before the output was safe: {cause}")

    def _release(self, key: Key, receipt: int | None, lost: str | None) -> None:
        held = self.held.pop(key)
        del self._keys[held.worker.name, held.number]
        self.new.pop(key, None)
        held.worker.unsaved -= 1
        self._results[key] = with_output(held.result, receipt, lost, held.instead)
