"""Stands in for the process that runs hooks, and checks when they are run."""

from collections import Counter
from collections.abc import Callable

from msgspec import msgpack

from pilotage.core.model.hooks import BatchEnd, HookPhase
from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import FINAL, UNFINISHED, State
from pilotage.harness.simulator.timeline import Timeline, require
from pilotage.matcher.events.types import HookStarted
from pilotage.matcher.hooks.orders import HookOrder
from pilotage.matcher.hooks.starter import HookReport
from pilotage.store.db.changes import StoreChanges


class HookChecks:
    """Works out from the stored states alone which batches owe their hook a run."""

    def __init__(self, timeline: Timeline, run_scope: Callable[[], IdSet]) -> None:
        self._timeline, self._run_scope = timeline, run_scope
        self._ids: dict[int, IdSet] = {}
        """Of each batch whose hook has not been dropped."""
        self._owed: set[int] = set()
        """The batches that have had an unfinished job since their last end."""
        self._last_batch = 0
        self._stored: dict[tuple[int, int], BatchEnd] = {}
        self._started: set[tuple[int, int]] = set()

    def check_commit(self, changes: StoreChanges, states: list[State]) -> None:
        for batch, row in changes.hooks.items():
            if batch in changes.batches and batch > self._last_batch:
                self._ids[batch] = IdSet(changes.batches[batch].ids)
                self._owed.add(batch)
            if row and row.end and (batch, row.end.number) not in self._stored:
                self._check_end(batch, row.end, states)
            if row is None or row.phase is HookPhase.DROPPED:
                self._ids.pop(batch, None)
                self._owed.discard(batch)
        self._last_batch = max([self._last_batch, *changes.batches])
        self._owed.update(
            batch for batch, ids in self._ids.items() if any(states[j] in UNFINISHED for j in ids)
        )

    def start(self, order: bytes) -> HookReport:
        started = []
        for row in (call.row for call in msgpack.decode(order, type=HookOrder).calls):
            key = row.batch, row.end.number if row.end else 0
            require(self._stored.get(key) == row.end, "a hook runs only for a stored end", key)
            self._timeline.reach("a hook is started again" if key in self._started else "a hook runs", key)
            self._started.add(key)
            started.append(HookStarted(*key))
        return HookReport(started)

    def find_unrun(self, states: list[State]) -> bool:
        ended = (all(states[job] in FINAL for job in self._ids[batch]) for batch in self._owed)
        return any(ended) or not self._started >= self._stored.keys()

    def _check_end(self, batch: int, end: BatchEnd, states: list[State]) -> None:
        require(batch in self._owed, "a hook runs once for each end", batch)
        counts = Counter(states[job] for job in self._ids[batch])
        require(end.counts == counts, "a hook gets true counts", (batch, end.counts, counts))
        self._stored[batch, end.number] = end
        if end.unfinished:
            require(self._ids[batch] & self._run_scope(), "a hook waits for its batch", batch)
            self._timeline.reach("a hook hears of a run that stopped")
        else:
            self._owed.remove(batch)
