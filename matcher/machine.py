"""The matcher's decisions: events and a time in, changes and orders out.

There is no socket, clock or SQL in here or in what it calls, only the read-only archive, so the
simulator drives the same code that ships. After any group of events the caller calls `decide`,
commits `jobs.take_changes()`, and only then sends `roster.take_orders()`.
"""

import math

from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import Outcome, State
from pilotage.core.protocol.messages import AttemptKey, Command, Execution, Hello, Phase, Report
from pilotage.core.protocol.requests import Execute, PilotView, Selector
from pilotage.core.results import KeyedResult, Result
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.matcher.events.admission import Admission
from pilotage.matcher.events.endings import Endings
from pilotage.matcher.events.sessions import Sessions
from pilotage.matcher.scheduling.granting import Granting
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.lifecycle import Lifecycle
from pilotage.matcher.state.pilot import Pilot
from pilotage.matcher.state.pilots import KILLED_WHILE_STOPPING, Roster
from pilotage.matcher.state.queue import Queue
from pilotage.store.db.archive import Archive
from pilotage.store.db.changes import Snapshot

TICK_SECONDS = 0.2
_NEVER_ARRIVED = Result(Outcome.RETURNED, "its grant never reached the pilot")


class Matcher:
    def __init__(self, snapshot: Snapshot, archive: Archive, pilot_timeout: float | None, now: float) -> None:
        """`snapshot.counters.start` must exceed every earlier matcher's. The first changes store it."""
        self.jobs = jobs = Jobs(snapshot, archive)
        jobs.changes.counters = jobs.counters
        self.roster = roster = Roster(jobs, snapshot.pilots, pilot_timeout, now)
        self.queue = queue = Queue(jobs)
        self.granting = granting = Granting(jobs, roster, snapshot.attempts)
        self.lifecycle = lifecycle = Lifecycle(jobs, queue, granting.open)
        self.endings = Endings(jobs, roster, queue, granting, lifecycle)
        self.matching = Matching(jobs, queue, roster, granting)
        self.admission = Admission(jobs, queue, granting, lifecycle)
        self.sessions = Sessions(jobs, queue, roster, granting, lifecycle, self.endings)
        self.is_matching = True
        self._ticked = False
        lifecycle.enqueue(jobs.having(jobs.everything(), {State.WAITING}))
        lifecycle.follow_anew()

    def hello(self, hello: Hello, now: float) -> None:
        pilot = self.roster.pilots.get(hello.pilot)
        if pilot is None:
            if (pilot := self.roster.join(hello, now)) is None:
                return
            self.sessions.adopt(pilot)
        pilot.lease.renew(self.roster.clock_at(now))
        self.roster.orders(pilot)

    def report(self, report: Report, now: float) -> bool:
        """False if the pilot is not known, so that nothing it says counts until it has said hello."""
        pilot = self.roster.pilots.get(report.pilot)
        if pilot is None:
            return False
        pilot.lease.renew(self.roster.clock_at(now))
        pilot.is_quiet = False
        if report.serial <= pilot.last_report:
            return True
        pilot.last_report = report.serial
        pilot.lease.confirm(report.seen)
        self._note_condition(pilot, report, now)
        self._note_attempts(pilot, report, now)
        if report.phase is Phase.GONE:
            # It lists all that it ever took, and takes no more: the rest never reached it.
            self.endings.dismiss(pilot, pilot.trouble, Outcome.RETURNED, now)
            pilot.command = Command.FAREWELL
            self.roster.orders(pilot)
        elif report.held is not None:
            self._reconcile(pilot, set(report.held), report.seen, now)
            self.roster.offer_lease(pilot, now)
            if report.seen > pilot.first_serial:  # An older report may not list all that must be cancelled.
                self.roster.orders(pilot).heard = report.serial
        return True

    def renew_in_pause(self, report: Report) -> int | None:
        """For `Pause.heard`. It changes only the lease, so the standby thread may call it."""
        pilot = self.roster.pilots.get(report.pilot)
        if pilot is None or report.held is None or pilot.death or pilot.lease.is_overdue(self.roster.clock):
            return None
        pilot.lease.renew(self.roster.clock_at(math.inf))
        return report.serial if all(key in pilot.members for key in report.held) else None

    def selected(self, report: Report, selectors: list[Selector]) -> list[AttemptKey]:
        """For `Pause.cancels`. It reads only memory, so the standby thread may call it."""
        pilot = self.roster.pilots.get(report.pilot)
        members = list(filter(None, map(pilot.members.get, report.held or []))) if pilot else []
        keys = {member.key for member in members if member.cancelled}
        for selector in selectors:
            ids = None if selector.ids is None else IdSet(selector.ids)
            keys.update(
                member.key
                for member in members
                if (ids is None or member.attempt.job in ids)
                and selector.batch in (None, member.attempt.batch)
                and (not selector.states or self.jobs.state(member.attempt.job) in selector.states)
            )
        return sorted(keys)

    def take_spooled(self, pilot_id: str, results: list[KeyedResult], now: float) -> None:
        """Results that were left in the state folder. They do not show that the pilot lives."""
        if pilot := self.roster.pilots.get(pilot_id):
            self._note_results(pilot, results, now)

    def tick(self, now: float) -> list[Pilot]:
        """Returns the pilots to give up, for `expire` once what they have spooled is in."""
        self._ticked = True
        self.queue.wake(now)
        self.sessions.tick()
        return self.roster.tick(now)

    def expire(self, pilot: Pilot, now: float) -> None:
        if pilot.row.ended_at is not None:
            return
        if pilot.phase is Phase.STOPPING:
            self.endings.dismiss(pilot, KILLED_WHILE_STOPPING, Outcome.INTERRUPTED, now)
        elif pilot.death:
            self.endings.lose(pilot, pilot.death.why, now)
        else:
            self.endings.lose(pilot, f"not heard from for {format_duration(pilot.lease.seconds)}", now)

    def decide(self, now: float) -> None:
        thorough, self._ticked = self._ticked, False
        if self.is_matching:
            self.matching.match(now, thorough)

    def drain(self, name: str) -> int:
        pilots = [pilot for pilot in self.roster.pilots.values() if name in (pilot.name, pilot.id)]
        if not pilots:
            raise InputError(f"no live pilot is named {printable(name, 100)}: `pilotage pilots` lists them")
        for pilot in pilots:
            self.roster.command(pilot, Command.DRAIN)
        return len(pilots)

    def execute(self, request: Execute) -> bool:
        attempt = self.granting.open.get(request.job)
        if attempt is None or attempt.number != request.attempt or attempt.verdict or attempt.abandoned:
            raise InputError(f"attempt {request.attempt} of job {request.job} is not running")
        members = [member for member in attempt.members if member.role and member.role.name == request.role]
        if request.rank >= len(members):
            roles = ", ".join(f"{role.name} 0-{role.replicas - 1}" for role in attempt.template.roles)
            raise InputError(
                f"job {request.job} has no member {printable(request.role, 100)} {request.rank}: "
                + (f"it has {roles}" if roles else "it is no gang")
            )
        member = members[request.rank]
        if member.pilot is None:
            raise InputError(f"{request.role} {request.rank} of job {request.job} has ended")
        if member.row.started_at is not None:
            self.roster.orders(member.pilot).executions.append(Execution(member.key, request.ticket))
        return member.row.started_at is not None

    def view(self, stored: PilotView, now: float) -> PilotView:
        pilot = self.roster.pilots.get(stored.row.id)
        if pilot is None:
            return stored
        return PilotView(
            pilot.row,
            len(pilot.members),
            pilot.offer.resources.minus(pilot.space.free),
            None if pilot.ends_at is None else max(pilot.ends_at - now, 0.0),
            next((held.job for held in self.matching.reservations.values() if pilot in held.shares), None),
        )

    def _note_condition(self, pilot: Pilot, report: Report, now: float) -> None:
        # Delay only ever adds to the difference, so the least one seen is the truest.
        skew = now - report.clock
        if pilot.row.skew is None or skew < pilot.row.skew - 0.1:
            pilot.row.skew = skew
            self.jobs.changes.pilots[pilot.id] = pilot.row
        pilot.ends_at = None if report.seconds_left is None else now + report.seconds_left
        if report.allocation is not None:
            self.roster.learn(pilot, report.allocation, now)
        quarantine = pilot.health.quarantine
        if report.probe is not None and quarantine.reason is not None:
            if report.probe.outcome is Outcome.SUCCEEDED:
                quarantine.lift()
            elif report.probe.reason and report.probe.reason not in quarantine.reason:
                quarantine.reason = printable(report.probe.reason, 1000)
        # Until it has heard from this matcher, a report may be an old one that the network held back.
        is_current = report.seen > pilot.first_serial or report.phase is not Phase.ACCEPTING
        phase = report.phase if is_current else Phase.STARTING
        trouble = report.reason and printable(report.reason, 1000)
        if (phase, trouble) != (pilot.phase, pilot.trouble) or report.probe is not None:
            pilot.phase, pilot.trouble = phase, trouble
            self.roster.refresh(pilot)
            self.sessions.consider_opening(self.sessions.attached.get(pilot.offer.run or ""), now)
            self.queue.grew = True

    def _note_attempts(self, pilot: Pilot, report: Report, now: float) -> None:
        members = pilot.members
        for key, at in report.started:
            if key in members:
                self.endings.started(members[key], pilot, at, now)
        for key in report.ready:
            if key in members and not members[key].ready:
                members[key].ready = True
                self.granting.release(members[key].attempt)
        for key, statuses in report.containers:
            if key in members:
                self.endings.note_containers(members[key], statuses)
        if report.results:
            # A result for an attempt that is not open is late or doubled: acknowledged, and refused.
            self.roster.orders(pilot).acks += [key for key, _ in report.results]
            self._note_results(pilot, report.results, now)

    def _note_results(self, pilot: Pilot, results: list[KeyedResult], now: float) -> None:
        for key, result in results:
            if member := pilot.members.get(key):
                self.endings.finished(member, pilot, result, now)

    def _reconcile(self, pilot: Pilot, held: set[AttemptKey], seen: int, now: float) -> None:
        orders = self.roster.orders(pilot)
        orders.cancels += sorted(held - pilot.members.keys())
        for key, member in list(pilot.members.items()):
            if member.role and key in held:
                self.granting.confirm(member.attempt, pilot)
            if key not in held:
                # Having obeyed later orders, the pilot will never take this grant, so it is safe to repeat.
                if member.granted_in <= seen:
                    self.endings.finished(member, pilot, _NEVER_ARRIVED, now)
            elif member.cancelled:
                orders.cancels.append(key)
            elif member.released and member.role and member.row.started_at is None:
                orders.releases.append(key)
