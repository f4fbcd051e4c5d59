"""What Blocked jobs wait for. A finished job tells its gates; nothing polls, and nothing recurses.

A gate stands for a whole set of jobs, however many wait behind it, so the cost is in proportion to
the jobs and not to their pairs. Gates are worked out from the jobs' states and never stored.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.core.model.ids import IdSet, Spans
from pilotage.core.model.spec import When
from pilotage.core.model.states import UNFINISHED, State
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.links import MET, NOT_DONE, AfterEachLink, links_of, same_index
from pilotage.store.db.archive import IndexedPart

_BLOCKED = {State.BLOCKED}


class Unblocking(NamedTuple):
    """Blocked jobs to release or, given the job that let them down, to skip."""

    ids: IdSet
    culprit: int | None = None


class _Waiter:
    """The Blocked jobs of one part, and how many gates still hold them back."""

    def __init__(self, part: IndexedPart, ids: IdSet, each: list[AfterEachLink]) -> None:
        self.part, self.ids, self.each = part, ids, each
        self.closed_gates = 0


class _Gate:
    """A set of jobs that others wait for: those still unfinished, and the first that did not succeed."""

    def __init__(self, remaining: IdSet, culprit: int | None) -> None:
        self.remaining, self.culprit = remaining, culprit
        self.waiters: list[tuple[_Waiter, bool]] = []
        """Each comes with whether it needs these jobs to succeed, or only to end."""
        self.pairs: list[tuple[_Waiter, AfterEachLink]] = []
        """The waiters whose jobs each need only their counterparts in a part."""


class Gates:
    """Tells which Blocked jobs to release or to skip when other jobs end."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._of_part: dict[int, _Gate] = {}
        self._by_owner: dict[int, list[_Gate]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def clear(self) -> None:
        self._of_part.clear()
        self._by_owner.clear()

    def watch(self, part: IndexedPart, blocked: IdSet) -> list[Unblocking]:
        """Begin to follow a part's Blocked jobs. Returns what is decided already."""
        needs = part.part.dependencies
        waiter = _Waiter(part, blocked, links_of(self._jobs, part))
        gates = [(self._gate_of(source), True) for source in needs.after]
        gates += [(self._gate_of(source), False) for source in needs.after_any]
        by_id = (needs.after_ids, True), (needs.after_any_ids, False)
        gates += [(self._new_gate(spans), needs_success) for spans, needs_success in by_id if spans]
        for gate, needs_success in gates:
            if needs_success and gate.culprit is not None:
                return [Unblocking(blocked, gate.culprit)]
        for gate, needs_success in gates:
            if gate.remaining:
                gate.waiters.append((waiter, needs_success))
                waiter.closed_gates += 1
        untouched = True
        for link in waiter.each:
            for source in link.parts:
                gate = self._gate_of(source)
                gate.pairs.append((waiter, link))
                untouched &= len(gate.remaining) == len(self._jobs.part(source).ids)
        return [] if waiter.each and untouched else list(self._review(waiter))

    def finished(self, ids: IdSet, succeeded: bool) -> list[Unblocking]:
        moves: list[Unblocking] = []
        for start, stop, owner in self._jobs.columns.parts.runs(ids.spans()):
            gates = self._by_owner.get(owner, [])
            for gate in gates:
                for span in list(gate.remaining.common(IdSet([(start, stop)]))):
                    gate.remaining.remove(*span)
                    moves += self._passed(gate, range(*span), succeeded)
            gates[:] = [gate for gate in gates if gate.remaining]
            if not gates:
                self._by_owner.pop(owner, None)
                self._of_part.pop(owner, None)
        return moves

    def note_new_owner(self, old: int, new: int) -> None:
        """Some unfinished jobs have gone from one part to another that differs only in its sizes."""
        if gates := self._by_owner.get(old):
            self._by_owner[new] = list(dict.fromkeys(self._by_owner[new] + gates))

    def dependants_of(self, ids: IdSet) -> int | None:
        """Returns a Blocked job that needs one of `ids`, if there is one."""
        for part, blocked in self._jobs.by_part(self._jobs.having(self._jobs.everything(), _BLOCKED)):
            if self.fed_by(part, blocked, ids):
                return blocked.first()
        return None

    def with_skipped_descendants(self, ids: IdSet) -> IdSet:
        """Returns `ids` and the jobs that are Skipped because of them, however indirectly."""
        jobs, found, size = self._jobs, IdSet(ids.spans()), 0
        skipped = jobs.not_retired(jobs.having(jobs.everything(), {State.SKIPPED}))
        while size < len(found):
            size = len(found)
            for part, candidates in jobs.by_part(skipped - found):
                found.update(self.fed_by(part, candidates, found).spans())
        return found

    def fed_by(self, part: IndexedPart, candidates: IdSet, ids: IdSet, *, in_any_way: bool = False) -> IdSet:
        """Returns the candidates that need one of `ids` to succeed or, with `in_any_way`, to end."""
        needs = part.part.dependencies
        after = needs.after + (needs.after_any if in_any_way else ())
        wholes = [needs.given_ids if in_any_way else needs.after_ids]
        wholes += (each.ids for each in needs.conditions if each.when is not When.COUNTERPART_SUCCEEDED)
        wholes += (self._jobs.part(source).part.ids for source in after)
        if any(IdSet(spans) & ids for spans in wholes):
            return candidates
        fed = [link.fed_by(part.ids, candidates, ids) for link in links_of(self._jobs, part)]
        for array in (each.ids for each in needs.conditions if IdSet(each.ids) & ids):
            awaited = ((job, IdSet(same_index(self._jobs, array, part, job))) for job in candidates)
            fed.append(IdSet.of(job for job, sources in awaited if sources & ids))
        return IdSet(span for some in fed for span in some.spans())

    def _gate_of(self, part: int) -> _Gate:
        if part not in self._of_part:
            gate = self._new_gate(self._jobs.part(part).part.ids)
            if not gate.remaining:
                return gate
            self._of_part[part] = gate
        return self._of_part[part]

    def _new_gate(self, source: Spans) -> _Gate:
        ids = IdSet(source)
        bad = self._jobs.having(ids, NOT_DONE)
        gate = _Gate(self._jobs.having(ids, UNFINISHED), bad.first() if bad else None)
        for owner in {owner for *_, owner in self._jobs.columns.parts.runs(gate.remaining.spans())}:
            self._by_owner[owner].append(gate)
        return gate

    def _passed(self, gate: _Gate, jobs: range, succeeded: bool) -> Iterator[Unblocking]:
        if not succeeded and gate.culprit is None:
            gate.culprit = jobs[0]
            yield from (
                Unblocking(waiter.ids, jobs[0]) for waiter, needs_success in gate.waiters if needs_success
            )
            gate.waiters = [(waiter, False) for waiter, needs_success in gate.waiters if not needs_success]
        for waiter, link in gate.pairs:
            positions = link.decided_by(jobs)
            yield from self._review_each(waiter, (at for at in positions if at < len(waiter.part.ids)))
        if not gate.remaining:
            for waiter, _ in gate.waiters:
                waiter.closed_gates -= 1
                if not waiter.closed_gates:
                    yield from self._review(waiter)

    def _review(self, waiter: _Waiter) -> Iterator[Unblocking]:
        if waiter.each:
            blocked = self._jobs.having(waiter.ids, _BLOCKED)
            yield from self._review_each(waiter, map(waiter.part.ids.position_of, blocked))
        elif not waiter.closed_gates:
            yield Unblocking(waiter.ids)

    def _review_each(self, waiter: _Waiter, positions: Iterator[int]) -> Iterator[Unblocking]:
        ready = IdSet()
        for position in positions:
            job = waiter.part.ids.id_at(position)
            if job in waiter.ids:
                standings = [link.standing(position) for link in waiter.each]
                if culprit := next((each.culprit for each in standings if each.culprit), None):
                    yield Unblocking(IdSet.of([job]), culprit)
                elif not waiter.closed_gates and all(each is MET for each in standings):
                    ready.add(job, job + 1)
        if ready:
            yield Unblocking(ready)
