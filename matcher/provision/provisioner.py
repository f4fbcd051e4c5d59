"""When to ask Slurm for an allocation, and when to give one back. Replies and a time in, errands out.

The caller commits before it sends the errands, so a matcher that dies during an sbatch leaves word of it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.msgpack import encode

from pilotage.core.errors import InputError
from pilotage.core.fleets import FAILURES_TO_PAUSE, AllocationRow, FleetRow, FleetSpec
from pilotage.core.messages import Command
from pilotage.core.units import format_duration, plural
from pilotage.matcher.demand import Demand
from pilotage.matcher.pilot import Pilot
from pilotage.matcher.provision.errands import Cancel, Errand, Reply, Submit, Survey
from pilotage.matcher.provision.tracking import JOIN_SECONDS, PENDING, RUNNING, Tracker
from pilotage.matcher.provision.wants import Want, choices, wants_of, weight, why_unfit
from pilotage.slurm.batch import reach_of

if TYPE_CHECKING:
    from pilotage.matcher.machine import Matcher

_UNSURE_SECONDS = 60.0
_SURVEY_SOONEST, _SURVEY_LATEST = 1.0, 30.0
_SURPLUS_SECONDS = 2.0
_CANCEL_AGAIN = 30.0
_LEAST_LEAD = 20.0


class Provisioner:
    def __init__(self, matcher: "Matcher", fleets: list[FleetRow], now: float) -> None:
        self._matcher = matcher
        self._trackers = {fleet.id: Tracker(fleet, now) for fleet in fleets}
        self._stored = {fleet.id: encode(fleet) for fleet in fleets}
        self._surveyed_at, self._surveys = -math.inf, 0
        self._surplus_since: dict[int, float] = {}
        self._cancelled_at: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self._trackers)

    def add(self, spec: FleetSpec, now: float) -> int:
        jobs = self._matcher.jobs
        for tracker in self._trackers.values():
            if tracker.fleet.spec.token == spec.token:
                return tracker.fleet.id
        jobs.counters.fleet += 1
        jobs.changes.counters = jobs.counters
        tracker = self._trackers[jobs.counters.fleet] = Tracker(FleetRow(jobs.counters.fleet, spec), now)
        tracker.is_surveyed = True
        self._save()
        return tracker.fleet.id

    def change(self, fleet_id: int, remove: bool, now: float) -> None:
        """Remove a fleet, or end its pause."""
        tracker = self._trackers.get(fleet_id)
        if tracker is None or (tracker.fleet.removed and not remove):
            raise InputError(f"there is no fleet {fleet_id}: `pilotage fleet list` lists them")
        fleet, tracker.changed_at = tracker.fleet, now
        fleet.removed, fleet.failures, fleet.failure, fleet.next_try = remove, 0, None, 0.0
        self._save()

    def explain(self, demand: Demand) -> str:
        fleets = [tracker.fleet for tracker in self._trackers.values() if not tracker.fleet.removed]
        if chosen := choices(fleets, demand):
            return "; ".join(
                f"fleet {fleet.id} {fleet.note or 'is about to look at the queue'}" for fleet, _ in chosen
            )
        return "; ".join(
            f"fleet {fleet.id} asks for nothing for it, as {why_unfit(fleet, demand)}" for fleet in fleets
        )

    def hear(self, reply: Reply, now: float) -> None:
        errand = reply.errand
        if isinstance(errand, Survey):
            self._surveys, self._surveyed_at = max(self._surveys - 1, 0), now
            pilots = self._pilots_by_allocation()
            for tracker in filter(None, map(self._trackers.get, errand.specs)):
                if reply.error is None:
                    tracker.take_survey(
                        [job for job in reply.listed if job.name == tracker.fleet.spec.job_name], pilots, now
                    )
                tracker.slurm_trouble = reply.error
        elif owner := self._trackers.get(errand.fleet):
            owner.is_busy, owner.changed_at = False, now
            if isinstance(errand, Submit):
                self._hear_sbatch(owner, errand, reply, now)

    def tick(self, now: float) -> list[Errand]:
        pilots = self._pilots_by_allocation()
        for tracker in self._trackers.values():
            for allocation in tracker.fleet.live():
                tracker.take_pilots(allocation, pilots.get(allocation.id, []), now)
        wants = wants_of([tracker.fleet for tracker in self._trackers.values()], self._runnable(pilots, now))
        errands: list[Errand] = []
        for tracker in self._trackers.values():
            want = wants[tracker.fleet.id]
            tracker.is_wanted = want.nodes > 0
            errands += self._give_back(tracker, want, pilots, now)
            errands += self._ask(tracker, want, now)
        errands += self._surveys_due(now)
        self._save()
        return errands

    def _hear_sbatch(self, tracker: Tracker, errand: Submit, reply: Reply, now: float) -> None:
        if reply.job is None:
            tracker.fleet.unsure_until = now + _UNSURE_SECONDS if reply.in_doubt else None
            tracker.fail(reply.error or "", now)
        else:
            tracker.add(reply.job, errand.nodes, now)
        outcome = (
            f"allocation {reply.job} of {plural(errand.nodes, 'node')} was submitted"
            if reply.job
            else reply.error
        )
        self._matcher.roster.notes.append(f"fleet {errand.fleet}: {outcome}")

    def _pilots_by_allocation(self) -> dict[str, list[Pilot]]:
        found: dict[str, list[Pilot]] = {}
        for pilot in self._matcher.roster.pilots.values():
            if pilot.offer.allocation is not None:
                found.setdefault(pilot.offer.allocation, []).append(pilot)
        return found

    def _runnable(self, pilots: dict[str, list[Pilot]], now: float) -> Iterator[tuple[Demand, int]]:
        """Waiting jobs that no `run` sees to, and running ones that will outlast their allocation."""
        matcher, taken = self._matcher, self._matcher.sessions.in_use()
        for lane in matcher.queue.in_order():
            theirs = len(lane.ids & taken) if taken else 0
            if (count := min(matcher.matching.allowance(lane), lane.count - theirs)) > 0:
                yield lane.demand, count
        outlasting: set[int] = set()
        for fleet in (tracker.fleet for tracker in self._trackers.values()):
            for pilot in (pilot for allocation in fleet.live() for pilot in pilots.get(allocation.id, ())):
                if pilot.ends_at is not None and pilot.ends_at - now < _lead(fleet):
                    outlasting.update(_outlasting(pilot, pilot.ends_at))
        parts = Counter(map(matcher.jobs.columns.parts.get, outlasting))
        yield from ((matcher.queue.demand(part), count) for part, count in parts.items())

    def _ask(self, tracker: Tracker, want: Want, now: float) -> list[Errand]:
        fleet = tracker.fleet
        coming = [each for each in fleet.live() if _is_coming(each, now)]
        missing = math.ceil(want.nodes - 1e-9) - sum(each.nodes - each.joined for each in coming)
        widest = max((each.nodes for each in coming), default=0)
        nodes = min(max(min(missing, fleet.spec.nodes), want.at_once), _budget(fleet) * fleet.spec.nodes)
        needless = missing <= 0 and widest >= want.at_once
        if (obstacle := _obstacle(tracker, coming, needless, now)) is None and (
            nodes <= 0 or nodes + sum(each.nodes for each in fleet.live()) < want.at_once
        ):
            obstacle = f"has its most, {plural(fleet.spec.max_allocations, 'allocation')}"
        pending = [
            f"allocation {each.id} is pending ({each.reason or 'just submitted'})"
            for each in coming
            if each.state is PENDING
        ]
        fleet.note = "; ".join([obstacle or f"is asking for {plural(nodes, 'node')}", *pending[:3]])
        if obstacle is not None:
            return []
        tracker.is_busy, fleet.unsure_until = True, now + _UNSURE_SECONDS
        return [Submit(fleet.id, fleet.spec, nodes)]

    def _give_back(
        self, tracker: Tracker, want: Want, pilots: dict[str, list[Pilot]], now: float
    ) -> list[Errand]:
        fleet = tracker.fleet
        surplus = _surplus(fleet, want, now)
        since = (
            self._surplus_since.setdefault(fleet.id, now)
            if surplus
            else self._surplus_since.pop(fleet.id, now)
        )
        for allocation in surplus if fleet.removed or now - since >= _SURPLUS_SECONDS else ():
            allocation.dismissed = "no longer needed"
        reserved = {pilot for held in self._matcher.matching.reservations.values() for pilot in held.shares}
        doomed, tracker.strays = tracker.strays, []
        for allocation in fleet.live():
            own, idle = pilots.get(allocation.id, []), now - tracker.busy_at.get(allocation.id, now)
            if allocation.state is RUNNING and own and not allocation.dismissed:
                if fleet.removed:
                    allocation.dismissed = "its fleet was removed"
                elif idle > max(fleet.spec.idle_timeout, 0) and reserved.isdisjoint(own):
                    allocation.dismissed = f"idle for {format_duration(fleet.spec.idle_timeout)}"
            elif allocation.state is RUNNING and not own and idle > JOIN_SECONDS:
                allocation.dismissed = allocation.dismissed or f"no pilot for {format_duration(JOIN_SECONDS)}"
            for pilot in own if allocation.dismissed else ():
                self._matcher.roster.command(pilot, Command.DRAIN)
            # One whose pilots have just left ends by itself, and is then COMPLETED in Slurm's accounts.
            is_due = now - self._cancelled_at.get(allocation.id, -math.inf) > _CANCEL_AGAIN
            if allocation.dismissed and not own and is_due:
                if allocation.id in self._cancelled_at or not allocation.joined:
                    doomed.append(allocation.id)
                self._cancelled_at[allocation.id] = now
        return [Cancel(fleet.id, fleet.spec, doomed)] if doomed else []

    def _surveys_due(self, now: float) -> list[Errand]:
        """Often while things change, and seldom while they do not: the controller is everybody's."""
        watched = [
            tracker
            for tracker in self._trackers.values()
            if tracker.fleet.live() or tracker.fleet.unsure_until or not tracker.is_surveyed
        ]
        calm = now - max((tracker.changed_at for tracker in watched), default=now)
        if self._surveys or now - self._surveyed_at < min(max(calm / 4, _SURVEY_SOONEST), _SURVEY_LATEST):
            return []
        groups: dict[object, dict[int, FleetSpec]] = {}
        for fleet in (tracker.fleet for tracker in watched):
            groups.setdefault(reach_of(fleet.spec), {})[fleet.id] = fleet.spec
        self._surveys = len(groups)
        return [Survey(specs) for specs in groups.values()]

    def _save(self) -> None:
        changes = self._matcher.jobs.changes
        for fleet_id, tracker in list(self._trackers.items()):
            fleet = tracker.fleet
            if fleet.removed and tracker.is_surveyed and not (fleet.live() or fleet.unsure_until):
                del self._trackers[fleet_id]
                changes.fleets[fleet_id] = None
            elif (stored := encode(fleet)) != self._stored.get(fleet_id):
                self._stored[fleet_id], changes.fleets[fleet_id] = stored, fleet
        live = {each.id for tracker in self._trackers.values() for each in tracker.fleet.live()}
        self._cancelled_at = {job: at for job, at in self._cancelled_at.items() if job in live}


def _obstacle(tracker: Tracker, coming: list[AllocationRow], needless: bool, now: float) -> str | None:
    fleet = tracker.fleet
    if fleet.removed:
        return "was removed; its running jobs are finishing"
    if tracker.slurm_trouble is not None:
        return f"waits for Slurm to answer: {tracker.slurm_trouble}"
    if tracker.is_busy or not tracker.is_surveyed:
        return "is waiting for Slurm's answer"
    if fleet.unsure_until is not None:
        return (
            "is looking for the job of an sbatch that did not answer "
            f"({fleet.failure or 'the matcher restarted'})"
        )
    if fleet.failures >= FAILURES_TO_PAUSE and now < fleet.next_try:
        return (
            f"is paused after {fleet.failures} failures in a row: {fleet.failure}. It tries again every 15m, "
            f"or at once after `pilotage fleet resume {fleet.id}`"
        )
    if needless:
        return (
            "has asked for enough"
            if tracker.is_wanted
            else "asks for nothing: no waiting job needs its nodes"
        )
    if now < fleet.next_try or (fleet.failures and coming):  # After a failure, one at a time.
        return f"is backing off: {fleet.failure}"
    return None


def _is_coming(allocation: AllocationRow, now: float) -> bool:
    if allocation.dismissed or allocation.joined >= allocation.nodes:
        return False
    return (
        allocation.started_at is None or not allocation.joined or now - allocation.started_at < JOIN_SECONDS
    )


def _budget(fleet: FleetRow) -> int:
    return fleet.spec.max_allocations - sum(weight(fleet, each.nodes) for each in fleet.live())


def _surplus(fleet: FleetRow, want: Want, now: float) -> list[AllocationRow]:
    """Pending allocations that are not needed, the newest first."""
    coming = [each for each in fleet.live() if _is_coming(each, now)]
    pending = [each for each in reversed(coming) if each.state is PENDING]
    if max((each.nodes for each in coming), default=0) < want.at_once:
        # A gang needs its nodes together, and these could start hours apart.
        could_be_one = (
            _budget(fleet) + sum(weight(fleet, each.nodes) for each in pending)
        ) * fleet.spec.nodes
        return pending if could_be_one >= want.at_once > _budget(fleet) * fleet.spec.nodes else []
    spare, surplus = sum(each.nodes - each.joined for each in coming) - math.ceil(want.nodes - 1e-9), []
    for allocation in sorted(pending, key=lambda each: each.nodes >= want.at_once):
        others = [each.nodes for each in coming if each is not allocation and each not in surplus]
        if allocation.nodes <= spare and max(others, default=0) >= want.at_once:
            spare -= allocation.nodes
            surplus.append(allocation)
    return surplus


def _lead(fleet: FleetRow) -> float:
    """How long before an allocation's end its successor is asked for: about as long as the last one
    queued.
    """
    waits = [each.started_at - each.submitted_at for each in fleet.allocations if each.started_at is not None]
    return min(max(1.5 * sum(waits[-1:]), fleet.spec.walltime / 10, _LEAST_LEAD), fleet.spec.walltime / 2)


def _outlasting(pilot: Pilot, end: float) -> Iterator[int]:
    for member in pilot.members.values():
        template, started = member.attempt.template, member.row.started_at
        is_limited = started is None or (
            template.needs.time is not None and started + template.needs.time <= end
        )
        if not (is_limited or template.policy.at_most_once or member.attempt.abandoned):
            yield member.attempt.job
