"""The jobs that have to wait again when `retry` revives some that they come after."""

from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import State
from pilotage.matcher.state.dependencies import Gates
from pilotage.matcher.state.jobs import Jobs


def with_skipped_descendants(jobs: Jobs, gates: Gates, ids: IdSet) -> IdSet:
    revived = IdSet(ids.spans())
    while True:
        skipped = jobs.not_retired(jobs.having(jobs.everything(), {State.SKIPPED})) - revived
        grew = False
        for indexed, candidates in jobs.by_part(skipped):
            for span in gates.fed_by(indexed, candidates, revived).spans():
                revived.add(*span)
                grew = True
        if not grew:
            return revived


def take_followers(jobs: Jobs, gates: Gates, revived: IdSet) -> IdSet:
    """Returns the jobs that went ahead `after_any` a revived job, with their descendants.

    The batch that has the revived job now takes them over. No job that a resume replaced is among them.
    """
    moved = IdSet(revived.spans())
    for batch in sorted({indexed.part.batch for indexed, _ in jobs.by_part(revived)}):
        for part in jobs.archive.parts_of(batch):
            if not part.dependencies or part.submitted:
                continue
            ahead = jobs.having(IdSet(part.ids), {State.WAITING, State.DONE}) - revived
            followers = gates.fed_by(jobs.part(part.id), ahead, moved, in_any_way=True) if ahead else ahead
            for owner, owned in jobs.by_part(followers):
                for span in owned.spans():
                    moved.add(*span)
                    if owner.part.batch < batch:
                        jobs.columns.parts.fill(*span, part.id)
    return moved - revived
