"""A user's changes to jobs that are already queued: `hold`, `release` and `modify`."""

from pilotage.core.model.causes import JobCause
from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import ACTIVE, HoldMark, State
from pilotage.matcher.events.handler import Handler
from pilotage.matcher.events.sessions import Sessions
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.lifecycle import Lifecycle


class Steering(Handler):
    """Changes when jobs may run, and what they ask for. It stops none that runs."""

    def __init__(self, matching: Matching, lifecycle: Lifecycle, sessions: Sessions) -> None:
        super().__init__(matching, lifecycle)
        self._sessions = sessions

    def hold(self, ids: IdSet) -> int:
        """A job that runs goes on, and is held if it has to wait again."""
        jobs, marks = self._jobs, self._jobs.columns.holds
        ids -= jobs.held(ids)
        blocked, waiting, active = (
            jobs.having(ids, each) for each in ({State.BLOCKED}, {State.WAITING}, ACTIVE)
        )
        self._queue.remove(waiting)
        marks.fill(blocked.spans(), HoldMark.BLOCKED)
        marks.fill((waiting | active).spans(), HoldMark.READY)
        jobs.move_all(blocked | waiting, State.BLOCKED, JobCause.HELD)
        return len(blocked) + len(waiting) + len(active)

    def release(self, ids: IdSet) -> int:
        jobs, marks = self._jobs, self._jobs.columns.holds
        held = jobs.held(ids)
        blocked = jobs.having(held, {State.BLOCKED})
        ready = jobs.only_held(blocked)
        marks.fill(held.spans(), HoldMark.NONE)
        jobs.move_all(blocked - ready, State.BLOCKED)
        jobs.move_all(ready, State.WAITING)
        self._lifecycle.enqueue(ready)
        self._sessions.check_again(held)
        return len(held)
