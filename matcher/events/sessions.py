"""The commands that are attached, and for each `run`: its pilots, and whether they can finish its work."""

from collections.abc import Callable

from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import QUEUED, UNFINISHED, Outcome, State
from pilotage.core.protocol.messages import Command, Phase
from pilotage.core.protocol.requests import Attach, AttachAnswer, Impasse, RunPilot
from pilotage.matcher.events.attempts import AttemptHandler
from pilotage.matcher.scheduling.fit import Misfit, Obstacle, fit, lasting_misfit
from pilotage.matcher.scheduling.granting import Granting
from pilotage.matcher.scheduling.misfit import describe_misfit
from pilotage.matcher.state.demand import Demand
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.lifecycle import Lifecycle
from pilotage.matcher.state.pilot import Pilot
from pilotage.matcher.state.pilots import KILLED_WHILE_STOPPING, Pilots
from pilotage.matcher.state.queue import Bucket, Queue

_WAIT_FOR_STRAGGLERS = 5.0
_LEAST_PATIENCE, _USUAL_PATIENCE = 10.0, 30.0
"""How long a silent command keeps its session."""
_IMPASSES = {
    Obstacle.SIZE: Impasse.UNUSABLE,
    Obstacle.TIME: Impasse.OUT_OF_TIME,
    Obstacle.BARRED: Impasse.OUT_OF_TIME,
    Obstacle.HEALTH: Impasse.UNUSABLE,
}


class AttachedSession:
    def __init__(self, attach: Attach, heard: float) -> None:
        self.attach, self.heard = attach, heard
        self.scope: IdSet | None = None
        self.pilots: dict[str, Pilot] = {}
        """The newest of each name, live or not."""
        self.opens_at: float | None = None
        self.is_open = False
        self.settled_for: tuple[int, int] | None = None

    def live_pilots(self) -> list[Pilot]:
        return [pilot for pilot in self.pilots.values() if pilot.row.ended_at is None]


class Sessions:
    def __init__(
        self,
        jobs: Jobs,
        queue: Queue,
        pilots: Pilots,
        granting: Granting,
        lifecycle: Lifecycle,
        attempts: AttemptHandler,
    ) -> None:
        self._jobs, self._queue, self._pilots = jobs, queue, pilots
        self._granting, self._lifecycle, self._attempts = granting, lifecycle, attempts
        self.attached: dict[str, AttachedSession] = {}
        self.fleet_will_serve: Callable[[Demand], bool] = lambda _: False
        """Replaced in a matcher that serves fleets."""
        self._orphaned: dict[str, float] = {}
        """Since when each pilot's run has not been attached."""

    def attach(self, attach: Attach, now: float) -> AttachAnswer:
        session = self.attached.get(attach.session)
        if session is None:
            session = self.attached[attach.session] = AttachedSession(attach, self._pilots.clock)
            for pilot in list(self._pilots.live.values()):
                self.adopt(pilot)
        session.attach, session.heard = attach, self._pilots.clock
        if attach.scope is not None:
            session.scope, session.is_open = IdSet(attach.scope), False
        if attach.dead_launches or attach.command:
            self._end_pilots(attach, now)
        self.consider_opening(session, now)
        live = session.live_pilots()
        impasse = stranded = None
        if session.scope and self._is_complete(session, session.scope):
            self._fail_misfits(session, session.scope)
            if not any(pilot.members for pilot in live):
                stranded = self._stranded(session.scope)
                impasse = Impasse.UNUSABLE if stranded else self._impasse(session.scope, now)
        troubles = (
            f"pilot {pilot.name}: {pilot.row.reason}"
            for pilot in live
            if pilot.row.reason and pilot.phase is Phase.ACCEPTING
        )
        pilots = [
            RunPilot(name, p.offer.launch, p.row.state.value, p.row.reason, p.row.cause)
            for name, p in session.pilots.items()
        ]
        return AttachAnswer(session.scope is not None, pilots, impasse, stranded or next(troubles, None))

    def detach(self, session_id: str) -> None:
        self.attached.pop(session_id, None)
        for pilot in self._pilots.live.values():
            if pilot.offer.run == session_id:
                self._pilots.command(pilot, Command.STOP)

    def adopt(self, pilot: Pilot) -> None:
        """A pilot that was given up and replaced must not come back beside its replacement."""
        session = self.attached.get(pilot.offer.run or "")
        if session is None:
            return
        rivals = [pilot, *filter(None, [session.pilots.get(pilot.name)])]
        newest = session.pilots[pilot.name] = max(rivals, key=lambda rival: rival.offer.launch)
        for rival in rivals:
            if rival is not newest and rival.row.ended_at is None:
                self._pilots.command(rival, Command.STOP)
        if session.is_open:
            pilot.scope = session.scope
        if session.attach.command:
            self._pilots.command(pilot, session.attach.command)

    def consider_opening(self, session: AttachedSession | None, now: float) -> None:
        if session is None or session.is_open or session.scope is None:
            return
        ready = [pilot for pilot in session.live_pilots() if pilot.phase is not Phase.STARTING]
        if ready and session.opens_at is None:
            session.opens_at = now + _WAIT_FOR_STRAGGLERS
        if session.opens_at is not None and (
            len(ready) >= session.attach.expected or now >= session.opens_at
        ):
            session.is_open = self._queue.grew = True
            for pilot in session.live_pilots():
                pilot.scope = session.scope

    def in_use(self) -> IdSet:
        return IdSet(
            span for session in self.attached.values() if session.scope for span in session.scope.spans()
        )

    def tick(self) -> None:
        pilots = self._pilots
        patience = max(pilots.timeout, _LEAST_PATIENCE) if pilots.is_exact else _USUAL_PATIENCE
        for session_id, session in list(self.attached.items()):
            if pilots.clock - session.heard > patience:
                pilots.notes.append(f"the command with pid {session.attach.process.pid} has gone silent")
                self.detach(session_id)
        orphans = [p for p in pilots.live.values() if p.offer.run and p.offer.run not in self.attached]
        self._orphaned = {pilot.id: self._orphaned.get(pilot.id, pilots.clock) for pilot in orphans}
        for pilot in orphans:
            if pilots.clock - self._orphaned[pilot.id] > patience:
                pilots.command(pilot, Command.STOP)

    def _end_pilots(self, attach: Attach, now: float) -> None:
        for pilot in [pilot for pilot in self._pilots.live.values() if pilot.offer.run == attach.session]:
            if pilot.offer.launch not in attach.dead_launches:
                if attach.command:
                    self._pilots.command(pilot, attach.command)
            elif attach.command or pilot.phase is Phase.STOPPING:
                self._attempts.dismiss(pilot, KILLED_WHILE_STOPPING, Outcome.INTERRUPTED, now)
            else:
                self._attempts.lose(pilot, "its process died", now)

    def _is_complete(self, session: AttachedSession, scope: IdSet) -> bool:
        """Whether every pilot that could take this run's work is here."""
        attach = session.attach
        if not (attach.settled and session.is_open and 0 < attach.expected <= len(session.live_pilots())):
            return False
        return not any(
            other.attach.is_run and not other.attach.settled and other.scope and other.scope & scope
            for other in self.attached.values()
        )

    def _able(self, job: int) -> list[Pilot]:
        """Live pilots whose work the job is, or is about to be."""
        pilots = self._pilots.live.values()
        runs = {
            run for run, session in self.attached.items() if session.scope is None or job in session.scope
        }
        return [pilot for pilot in pilots if pilot.offer.run is None or pilot.offer.run in runs]

    def _fail_misfits(self, session: AttachedSession, scope: IdSet) -> None:
        jobs = self._jobs
        version = (self._pilots.version, jobs.admissions)
        if session.settled_for == version:
            return
        session.settled_for = version
        misfits: dict[Demand, str | None] = {}
        for indexed, ids in list(jobs.by_part(jobs.having(scope, QUEUED))):
            demand = self._queue.demand(indexed.part.id)
            if demand not in misfits:
                # A job is not to blame if the pilot that it fitted has left.
                gone = [pilot for pilot in session.pilots.values() if pilot.row.ended_at is not None]
                misfit = lasting_misfit(demand, self._able(ids.first()) + gone)
                misfits[demand] = describe_misfit(misfit) if misfit else None
            if problem := misfits[demand]:
                self._lifecycle.end_all(
                    jobs.having(ids, QUEUED), State.FAILED, f"no pilot of this run can fit it: {problem}"
                )

    def _stranded(self, scope: IdSet) -> str | None:
        """Says so if all that is left of `scope` waits for other jobs, which nobody is going to run."""
        jobs = self._jobs
        if jobs.having(scope, UNFINISHED - {State.BLOCKED}):
            return None
        awaited = self._awaited(scope)
        waiting = jobs.having(awaited, {State.WAITING})
        if not waiting or jobs.having(awaited, {State.MATCHED, State.RUNNING}) or waiting & self.in_use():
            return None
        free = [pilot for pilot in self._pilots.live.values() if pilot.offer.run is None]
        demands = (self._queue.demand(indexed.part.id) for indexed, _ in jobs.by_part(waiting))
        if any(not lasting_misfit(demand, free) or self.fleet_will_serve(demand) for demand in demands):
            return None
        return (
            f"job {waiting.first()} must run first, but it is not part of this run and no other pilot can "
            "take it; `pilotage run` with no WORK runs all that is queued"
        )

    def _awaited(self, ids: IdSet) -> IdSet:
        """All that the Blocked among `ids` wait for, however indirectly."""
        jobs, awaited = self._jobs, IdSet()
        while blocked := jobs.having(ids, {State.BLOCKED}):
            ids = IdSet()
            for indexed, _ in jobs.by_part(blocked):
                needs = indexed.part.dependencies
                ids |= IdSet(needs.after_ids)
                for source in (*needs.after, *needs.after_each, *needs.after_any):
                    ids |= IdSet(jobs.part(source).part.ids)
            ids -= awaited
            awaited |= ids
        return awaited

    def _impasse(self, scope: IdSet, now: float) -> Impasse | None:
        if any(job in scope for job in (*self._granting.open, *self._queue.delayed)):
            return None
        found = {
            self._obstacle(bucket, job, now)
            for bucket in self._queue.buckets.values()
            if (job := bucket.first_in(scope))
        }
        if not found or None in found:
            return None
        return Impasse.UNUSABLE if Impasse.UNUSABLE in found else Impasse.OUT_OF_TIME

    def _obstacle(self, bucket: Bucket, job: int, now: float) -> Impasse | None:
        found = fit(bucket.demand, self._able(job), now, bucket.restrictions.barred)
        return _IMPASSES.get(found.obstacle) if isinstance(found, Misfit) else None
