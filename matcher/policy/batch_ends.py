"""Decides when a batch has ended, and so when its hook is due."""

from collections.abc import Iterable

from pilotage.core.errors import InputError
from pilotage.core.model.hooks import BatchEnd, HookPhase, HookRow
from pilotage.core.model.ids import IdSet
from pilotage.core.model.rows import BatchRow
from pilotage.core.model.spec import Hook
from pilotage.core.model.states import UNFINISHED, State
from pilotage.matcher.state.jobs import Jobs


class BatchEnds:
    """Keeps the hooks that wait for their batch to end (`armed`), and those that are to start (`due`).

    An end is stored before its line is started, so a matcher that dies in between loses no hook.
    """

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self.armed: dict[int, HookRow] = {}
        self.due: dict[int, HookRow] = {}
        self._unfinished_job: dict[int, int] = {}
        """By batch: one of its jobs. While that one is unfinished, the others need no look."""
        for row in jobs.archive.hooks():
            self._index(row)

    def add(self, batch: BatchRow, hook: Hook | None, resumed: IdSet) -> None:
        """A resume drops the earlier hooks of its jobs, but for one that never ran and has no successor."""
        for row in self._hooks_of(resumed):
            has_successor = hook is not None and batch.key == self._jobs.batch(row.batch).key
            if row.end is not None or has_successor:
                self._save(row, HookPhase.DROPPED)
        if hook is not None:
            self._save(HookRow(batch.id, batch.token, hook), HookPhase.ARMED)

    def rearm(self, revived: IdSet) -> None:
        for row in self._hooks_of(self._jobs.having(revived, UNFINISHED)):
            self._save(row, HookPhase.ARMED)

    def check(self, stopped: IdSet) -> None:
        """`stopped` are the jobs of runs that have ended, which nothing else goes on with."""
        jobs = self._jobs
        stopped = jobs.having(stopped, UNFINISHED)
        for batch, row in list(self.armed.items()):
            if row.is_due:
                continue
            if self._has_ended(batch):
                self._end(row, HookPhase.SPENT)
            elif stopped and stopped & IdSet(jobs.batch(batch).ids):
                self._end(row, HookPhase.ARMED)

    def note_started(self, batch: int, number: int) -> None:
        if (row := self.due.get(batch)) and row.end and row.end.number == number:
            row.is_due = False
            self._save(row, row.phase)

    def check_forgettable(self, batch: int, ids: IdSet) -> None:
        """A hook needs its batch until it has started, and the batch's jobs to count them."""
        for other in self.armed.keys() | self.due.keys():
            is_affected = other == batch or ids & IdSet(self._jobs.batch(other).ids)
            if is_affected and (other in self.due or self._has_ended(other)):
                raise InputError(f"the --on-end of batch {other} has yet to start: try again in a moment")

    def forget(self, batches: Iterable[int]) -> None:
        for batch in batches:
            self._jobs.changes.hooks[batch] = None
            for by_batch in (self.armed, self.due, self._unfinished_job):
                by_batch.pop(batch, None)

    def _has_ended(self, batch: int) -> bool:
        jobs = self._jobs
        if jobs.state(self._unfinished_job.get(batch, 0)) in UNFINISHED:
            return False
        self._unfinished_job[batch] = jobs.columns.states.last(jobs.batch(batch).ids, UNFINISHED) or 0
        return not self._unfinished_job[batch]

    def _end(self, row: HookRow, phase: HookPhase) -> None:
        found = self._jobs.columns.states.count(self._jobs.batch(row.batch).ids)
        counts = {State(code): count for code, count in sorted(found.items()) if code}
        row.end, row.is_due = BatchEnd(row.end.number + 1 if row.end else 1, counts), True
        self._save(row, phase)

    def _hooks_of(self, ids: IdSet) -> list[HookRow]:
        """Those that are not dropped, of the batches that have any of these jobs."""
        stored = self._jobs.archive.hooks_of(ids)
        rows = (self._jobs.changes.hooks.get(row.batch, row) for row in stored)
        return [row for row in rows if row and row.phase is not HookPhase.DROPPED]

    def _save(self, row: HookRow, phase: HookPhase) -> None:
        row.phase, self._jobs.changes.hooks[row.batch] = phase, row
        self._index(row)

    def _index(self, row: HookRow) -> None:
        self._unfinished_job.pop(row.batch, None)
        for rows, belongs in ((self.armed, row.phase is HookPhase.ARMED), (self.due, row.is_due)):
            if belongs:
                rows[row.batch] = row
            else:
                rows.pop(row.batch, None)
