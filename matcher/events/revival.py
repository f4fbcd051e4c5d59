"""Jobs that have ended coming into the queue again: `retry`, `retry --done` and `scontrol requeue`."""

from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.rows import Sizes
from pilotage.core.model.states import (
    ACTIVE,
    FINAL,
    PRESENT,
    UNFINISHED,
    UNSUCCESSFUL,
    State,
)
from pilotage.matcher.events.attempts import AttemptHandler
from pilotage.matcher.events.handler import Handler
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.dependencies import Gates
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.lifecycle import Lifecycle
from pilotage.matcher.state.resizing import lasting_sizes
from pilotage.store.db.archive import IndexedPart

OwnedJobs = list[tuple[IndexedPart, IdSet]]
"""Parts, each with some of its jobs."""


class Revival(Handler):
    """Queues jobs again under their IDs, with the jobs that must follow them."""

    def __init__(self, matching: Matching, lifecycle: Lifecycle, attempts: AttemptHandler) -> None:
        super().__init__(matching, lifecycle)
        self._attempts = attempts

    def retry(self, ids: IdSet, sizes: Sizes) -> int:
        jobs = self._jobs
        chosen = jobs.not_retired(jobs.having(ids, UNSUCCESSFUL))
        if not chosen:
            return 0
        self._start_afresh(chosen, sizes)
        revived = self._lifecycle.gates.with_skipped_descendants(chosen)
        self._lifecycle.queue_up(revived, self._still_dependent(revived), anew=True)
        revived = jobs.having(revived, UNFINISHED)  # Some are Skipped again at once.
        if followers := self._take_followers(revived):
            # A revived job may have been released by a follower that was still Done.
            released = jobs.having(revived, {State.WAITING}) | jobs.only_held(revived)
            again = followers | self._still_dependent(released)
            self._queue.remove(jobs.having(again, {State.WAITING}))
            self._lifecycle.queue_up(again, self._still_dependent(again), anew=True)
        return len(revived) + len(followers)

    def redo(self, ids: IdSet, sizes: Sizes) -> int:
        """Queues the final ones again, with all their descendants. A descendant that runs is stopped."""
        jobs = self._jobs
        if not (chosen := jobs.not_retired(jobs.having(ids, FINAL))):
            return 0
        parts = _latest_parts(jobs, chosen)
        after = _descendants(self._lifecycle.gates, parts, chosen)
        _check_repeatable(jobs, after - chosen)
        if orphans := self._orphans(parts, after):
            raise InputError(
                f"job {orphans.first()} comes after these jobs, and cannot wait for them again, "
                "since it also came after jobs that have been forgotten"
            )
        again = chosen | after
        count = len(again) - len(jobs.having(again, {State.BLOCKED}))
        self._attempts.take_back(after)
        self._queue.remove(jobs.having(after, {State.WAITING}))
        self._hand_to_latest(parts, jobs.having(again, {State.DONE}))
        self._start_afresh(chosen, sizes)
        self._lifecycle.queue_up(again, self._still_dependent(again), anew=True)
        return count

    def requeue(self, ids: IdSet) -> int:
        """`scontrol requeue`. It takes running and Done jobs too, and leaves those after them as they are."""
        ids = self._jobs.not_retired(self._jobs.having(ids, ACTIVE | FINAL))
        for indexed, owned in self._jobs.by_part(ids):
            if indexed.part.template.policy.at_most_once:
                raise InputError(f"job {owned.first()} was submitted with --no-requeue or --at-most-once")
        if finished := self._jobs.having(ids, FINAL):
            self._lifecycle.queue_up(finished, self._still_dependent(finished), anew=True)
        return len(finished) + self._attempts.take_back(ids)

    def _start_afresh(self, chosen: IdSet, sizes: Sizes) -> None:
        for indexed, _ in self._jobs.by_part(chosen):
            self._jobs.edit_tally(indexed.part.batch).failures = 0
        self._lifecycle.resize(chosen, sizes)

    def _hand_to_latest(self, parts: OwnedJobs, done: IdSet) -> None:
        """Jobs that a resume kept run as the work now stands, with the sizes that the user gave them."""
        jobs = self._jobs
        for latest, own in parts:
            for owner, owned in jobs.by_part(own & done):
                if owner.part.batch < latest.part.batch:
                    sizes = lasting_sizes(owner.part, latest.part.template)
                    jobs.columns.parts.fill(owned.spans(), jobs.resized_part(latest.part, sizes))

    def _take_followers(self, revived: IdSet) -> IdSet:
        """Returns the jobs that went ahead `after_any` a revived job, with their descendants.

        The batch that has the revived job now takes them over. No job that a resume replaced is among them.
        """
        jobs, gates, moved = self._jobs, self._lifecycle.gates, IdSet(revived.spans())
        for batch in sorted({indexed.part.batch for indexed, _ in jobs.by_part(revived)}):
            for part in jobs.archive.parts_of(batch):
                if not part.dependencies or part.submitted:
                    continue
                own = jobs.not_retired(IdSet(part.ids) - revived)
                ahead = jobs.having(own, {State.WAITING, State.DONE}) | jobs.only_held(own)
                followers = ahead and gates.fed_by(jobs.part(part.id), ahead, moved, in_any_way=True)
                moved.update(followers.spans())
                for owner, owned in jobs.by_part(followers):
                    if owner.part.batch < batch:
                        jobs.columns.parts.fill(owned.spans(), part.id)
        return moved - revived

    def _still_dependent(self, ids: IdSet) -> IdSet:
        """A job that has run once may run again although what it needed has been forgotten."""
        parts = [(part, owned) for part, owned in self._jobs.by_part(ids) if part.part.dependencies]
        return IdSet(span for _, owned in parts for span in owned.spans()) - self._orphans(parts, ids)

    def _orphans(self, parts: OwnedJobs, ids: IdSet) -> IdSet:
        """Those that have run, after jobs which are forgotten now."""
        jobs, found = self._jobs, IdSet()
        if forgotten := jobs.having(jobs.everything(), {State.ABSENT}):
            for part, own in parts:
                fed = self._lifecycle.gates.fed_by(part, own & ids, forgotten)
                found |= IdSet.of(job for job, *_ in jobs.archive.attempt_counts(fed.spans()))
        return found


def _latest_parts(jobs: Jobs, ids: IdSet) -> OwnedJobs:
    """The parts of every batch that can have these jobs or descendants of them, the oldest first.

    Each comes with the jobs that no later part has. A resume leaves a Done job with the part that it ran
    under, whose dependencies and variables may be those of an earlier version of the work.
    """
    first = min(batch.id for batch, _ in jobs.archive.batches_across(ids.first(), ids.last()))
    found: OwnedJobs = []
    claimed = IdSet()
    for batch in reversed([*jobs.archive.batches_from(first)]):
        for part in reversed(jobs.archive.parts_of(batch.id)):
            if not part.submitted and (own := IdSet(part.ids) - claimed):
                claimed.update(own.spans())
                found.append((IndexedPart(part), jobs.not_retired(jobs.having(own, PRESENT))))
    return found[::-1]


def _descendants(gates: Gates, parts: OwnedJobs, ids: IdSet) -> IdSet:
    """The jobs that come after one of `ids`, in any way and however indirectly."""
    found, sources, size = IdSet(), ids.copy(), 0
    dependent = [(part, own) for part, own in parts if part.part.dependencies]
    # A stage comes after those that it waits for, so only a job that names IDs can need a further pass.
    names_ids = any(part.part.dependencies.named_ids for part, _ in dependent)
    while size < len(sources):
        size = len(sources)
        for part, own in dependent:
            fed = gates.fed_by(part, own - found, sources, in_any_way=True).spans()
            found.update(fed)
            sources.update(fed)
        if not names_ids:
            break
    return found


def _check_repeatable(jobs: Jobs, ids: IdSet) -> None:
    """Refuses to run an `--at-most-once` job again merely because it comes after a chosen one."""
    for indexed, owned in jobs.by_part(jobs.having(ids, ACTIVE | {State.DONE, State.FAILED, State.KILLED})):
        if indexed.part.template.policy.at_most_once:
            for job, attempts, returned in jobs.archive.attempt_counts(owned.spans()):
                if attempts > returned:
                    raise InputError(
                        f"job {job} comes after these jobs, and is --at-most-once: "
                        "name it too, once it has ended, to run it again"
                    )
