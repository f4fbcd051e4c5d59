"""Keeps the fleets in step with the queue and with Slurm. Replies and a time in, errands out.

The caller commits before it sends the errands, so a matcher that dies during an sbatch leaves word of it.
"""

import math
from typing import TYPE_CHECKING

from msgspec.msgpack import encode

from pilotage.backends.slurm.batch import reach_of
from pilotage.core.errors import InputError
from pilotage.core.model.fleets import FAILURES_TO_PAUSE, FleetRow, FleetSpec
from pilotage.core.protocol.messages import Command
from pilotage.core.units import format_duration, plural
from pilotage.matcher.fleets.runnable import runnable
from pilotage.matcher.fleets.scheduler_calls import Cancel, Errand, Reply, Submit, Survey
from pilotage.matcher.fleets.sizing import UNSURE_SECONDS, ask, surplus_of
from pilotage.matcher.fleets.tracking import JOIN_SECONDS, RUNNING, Tracker
from pilotage.matcher.fleets.wants import Want, choices, wants_of, why_unfit
from pilotage.matcher.scheduling.demand import Demand
from pilotage.matcher.state.pilot import Pilot

if TYPE_CHECKING:
    from pilotage.matcher.machine import Matcher

_SURVEY_SOONEST, _SURVEY_LATEST = 1.0, 30.0
_SURPLUS_SECONDS = 2.0
_CANCEL_AGAIN = 30.0
_SILENT_HEARTBEATS = 1.5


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
            for job in reply.stopped:
                for pilot in pilots.get(job.id, []):
                    self._matcher.roster.note_death(pilot, f"its allocation {job.id} ended ({job.state})")
        elif owner := self._trackers.get(errand.fleet):
            owner.is_busy, owner.changed_at = False, now
            if isinstance(errand, Submit):
                self._hear_sbatch(owner, errand, reply, now)

    def will_serve(self, demand: Demand) -> bool:
        fleets = [tracker.fleet for tracker in self._trackers.values()]
        return any(fleet.failures < FAILURES_TO_PAUSE for fleet, _ in choices(fleets, demand))

    def tick(self, now: float) -> list[Errand]:
        self._matcher.sessions.fleet_will_serve = self.will_serve  # Only a matcher that serves fleets ticks.
        pilots = self._pilots_by_allocation()
        for tracker in self._trackers.values():
            for allocation in tracker.fleet.live():
                tracker.take_pilots(allocation, pilots.get(allocation.id, []), now)
        fleets = [tracker.fleet for tracker in self._trackers.values()]
        wants = wants_of(fleets, runnable(self._matcher, fleets, pilots, now))
        errands: list[Errand] = []
        for tracker in self._trackers.values():
            want = wants[tracker.fleet.id]
            tracker.is_wanted = want.nodes > 0
            errands += self._give_back(tracker, want, pilots, now)
            errands += ask(tracker, want, now)
        errands += self._surveys_due(pilots, now)
        self._save()
        return errands

    def _hear_sbatch(self, tracker: Tracker, errand: Submit, reply: Reply, now: float) -> None:
        if reply.job is None:
            tracker.fleet.unsure_until = now + UNSURE_SECONDS if reply.in_doubt else None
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

    def _give_back(
        self, tracker: Tracker, want: Want, pilots: dict[str, list[Pilot]], now: float
    ) -> list[Errand]:
        fleet = tracker.fleet
        surplus = surplus_of(fleet, want, now)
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

    def _surveys_due(self, pilots: dict[str, list[Pilot]], now: float) -> list[Errand]:
        """Often while things change, and seldom while they do not: the controller is everybody's."""
        surveys: dict[object, Survey] = {}
        roster, calm = self._matcher.roster, math.inf
        for tracker in self._trackers.values():
            fleet = tracker.fleet
            with_pilots = {each.id: each.nodes for each in fleet.allocations if each.id in pilots}
            for pilot in (pilot for job in with_pilots for pilot in pilots[job]):
                if (silence := roster.clock - pilot.lease.heard_at) > _SILENT_HEARTBEATS * roster.heartbeat:
                    calm = min(calm, silence)
            if with_pilots or fleet.live() or fleet.unsure_until or not tracker.is_surveyed:
                calm = min(calm, now - tracker.changed_at)
                survey = surveys.setdefault(reach_of(fleet.spec), Survey({}))
                survey.specs[fleet.id] = fleet.spec
                survey.with_pilots.update(with_pilots)
        if self._surveys or now - self._surveyed_at < min(max(calm / 4, _SURVEY_SOONEST), _SURVEY_LATEST):
            return []
        self._surveys = len(surveys)
        return list(surveys.values())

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
