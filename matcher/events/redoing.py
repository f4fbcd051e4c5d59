"""`retry --done`: which jobs must run again with those that the user chose, and under which parts."""

from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import ACTIVE, PRESENT, State
from pilotage.matcher.state.dependencies import Gates
from pilotage.matcher.state.jobs import Jobs
from pilotage.store.db.archive import IndexedPart

LatestParts = list[tuple[IndexedPart, IdSet]]


def latest_parts(jobs: Jobs, ids: IdSet) -> LatestParts:
    """The parts of every batch that can have these jobs or descendants of them, the oldest first.

    Each comes with the jobs that no later part has. A resume leaves a Done job with the part that it ran
    under, whose dependencies and variables may be those of an earlier version of the work.
    """
    first = min(batch.id for batch, _ in jobs.archive.batches_across(ids.first(), ids.last()))
    found: LatestParts = []
    claimed = IdSet()
    for batch in reversed([*jobs.archive.batches_from(first)]):
        for part in reversed(jobs.archive.parts_of(batch.id)):
            if not part.submitted and (own := IdSet(part.ids) - claimed):
                claimed.update(own.spans())
                found.append((IndexedPart(part), jobs.not_retired(jobs.having(own, PRESENT))))
    return found[::-1]


def descendants(gates: Gates, parts: LatestParts, ids: IdSet) -> IdSet:
    """The jobs that come after one of `ids`, in any way and however indirectly."""
    found, sources, size = IdSet(), ids.copy(), 0
    dependent = [(part, own) for part, own in parts if part.part.dependencies]
    # A stage comes after those that it waits for, so only a job that names IDs can need a further pass.
    may_look_ahead = any(part.part.dependencies.named_ids for part, _ in dependent)
    while size < len(sources):
        size = len(sources)
        for part, own in dependent:
            fed = gates.fed_by(part, own - found, sources, in_any_way=True).spans()
            found.update(fed)
            sources.update(fed)
        if not may_look_ahead:
            break
    return found


def check_repeatable(jobs: Jobs, ids: IdSet) -> None:
    """For the descendants that the user did not choose."""
    for indexed, owned in jobs.by_part(jobs.having(ids, ACTIVE | {State.DONE, State.FAILED, State.KILLED})):
        if indexed.part.template.policy.at_most_once:
            for job, attempts, returned in jobs.archive.attempt_counts(owned.spans()):
                if attempts > returned:
                    raise InputError(
                        f"job {job} comes after these jobs, and is --at-most-once: "
                        "name it too, once it has ended, to run it again"
                    )
