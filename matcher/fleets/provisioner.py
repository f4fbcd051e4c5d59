"""Keeps the fleets in step with the queue and with their schedulers. It makes no call itself.

The caller commits before it sends the calls, so a matcher that dies during a submit leaves a record of it.
"""

import math

from msgspec.msgpack import encode

from pilotage.core.errors import InputError
from pilotage.core.model.fleets import FleetRow, FleetSpec
from pilotage.core.model.ids import IdSet
from pilotage.core.protocol.messages import Command
from pilotage.core.units import format_duration, plural
from pilotage.matcher.fleets.scheduler_calls import (
    CancelAllocations,
    ListAllocations,
    SchedulerCall,
    SchedulerReply,
    SubmitAllocation,
)
from pilotage.matcher.fleets.sizing import UNSURE_SECONDS, next_submit, over_the_limit, surplus_allocations
from pilotage.matcher.fleets.tracking import ENDED, JOIN_SECONDS, RUNNING, FleetTracker
from pilotage.matcher.fleets.unfit import unfit_warnings
from pilotage.matcher.fleets.wants import NodesWanted, fleets_for, runnable, wants_of, why_unfit
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.demand import Demand
from pilotage.matcher.state.pilot import Pilot

_LIST_SOONEST, _LIST_LATEST = 1.0, 30.0
_SURPLUS_SECONDS = 2.0
_CANCEL_AGAIN = 30.0
_SILENT_HEARTBEATS = 1.5


class Provisioner:
    """Decides, for all fleets, which allocations to ask for and which to give back."""

    def __init__(self, matching: Matching, fleets: list[FleetRow], now: float) -> None:
        self._matching = matching
        self._trackers = {fleet.id: FleetTracker(fleet, now) for fleet in fleets}
        self._stored = {fleet.id: encode(fleet) for fleet in fleets}
        self._listed_at, self._is_listing = -math.inf, False
        self._is_provisioning = False
        """Only a matcher that outlasts its command ticks, and so gets nodes for its fleets."""
        matching.pilots.on_leave = self._note_leave

    def __bool__(self) -> bool:
        return bool(self._trackers)

    @property
    def _fleets(self) -> list[FleetRow]:
        return [tracker.fleet for tracker in self._trackers.values()]

    def add(self, spec: FleetSpec, now: float) -> int:
        jobs = self._matching.jobs
        for fleet in self._fleets:
            if fleet.spec.token == spec.token:
                return fleet.id
        jobs.counters.fleet += 1
        jobs.changes.counters = jobs.counters
        tracker = self._trackers[jobs.counters.fleet] = FleetTracker(FleetRow(jobs.counters.fleet, spec), now)
        tracker.was_listed = True
        self._save()
        return tracker.fleet.id

    def change(self, fleet_id: int, remove: bool, now: float) -> None:
        """Remove a fleet, or end its pause."""
        tracker = self._tracker(fleet_id, even_removed=remove)
        fleet, tracker.changed_at = tracker.fleet, now
        fleet.removed, fleet.failures, fleet.failure, fleet.next_try = remove, 0, None, 0.0
        self._save()

    def modify(self, fleet_id: int, spec: FleetSpec, now: float) -> None:
        tracker = self._tracker(fleet_id)
        if spec.token != tracker.fleet.spec.token:
            raise InputError(f"fleet {fleet_id} is not the one that was to be modified")
        tracker.modify(spec, now)
        self._keep_to_limit(tracker.fleet)
        self._save()

    def warnings_for(self, ids: IdSet) -> tuple[str, ...]:
        fleets = [fleet for fleet in self._fleets if not fleet.removed]
        return tuple(unfit_warnings(self._matching, fleets, ids)) if fleets else ()

    def explain(self, demand: Demand) -> str:
        fleets = [fleet for fleet in self._fleets if not fleet.removed]
        if chosen := fleets_for(fleets, demand):
            return "; ".join(
                f"fleet {fleet.id} {fleet.note or 'is about to look at the queue'}" for fleet, _ in chosen
            )
        return "; ".join(
            f"fleet {fleet.id} asks for nothing for it, as {why_unfit(fleet, demand)}" for fleet in fleets
        )

    def hear(self, reply: SchedulerReply, now: float) -> None:
        call = reply.call
        if isinstance(call, ListAllocations):
            self._is_listing, self._listed_at = False, now
            pilots = self._pilots_by_allocation()
            for tracker in filter(None, map(self._trackers.get, call.specs)):
                tracker.scheduler_error = reply.errors.get(tracker.fleet.id)
                if tracker.scheduler_error is None:
                    own = [each for each in reply.listed if each.name == tracker.fleet.spec.job_name]
                    tracker.take_listing(own, pilots, now)
            for job in reply.stopped:
                for pilot in pilots.get(job.id, []):
                    self._matching.pilots.note_death(pilot, f"its allocation {job.id} ended ({job.reason})")
        elif owner := self._trackers.get(call.fleet):
            owner.is_busy, owner.changed_at = False, now
            if isinstance(call, SubmitAllocation):
                self._hear_submit(owner, call, reply, now)

    def fits(self, demand: Demand) -> bool:
        """Whether some fleet's nodes would do, even if it is paused."""
        return bool(fleets_for(self._fleets, demand))

    def will_serve(self, demand: Demand) -> bool:
        chosen = fleets_for(self._fleets, demand) if self._is_provisioning else []
        return any(not fleet.is_paused for fleet, _ in chosen)

    def tick(self, in_use: IdSet, now: float) -> list[SchedulerCall]:
        """`in_use` is the work of live runs, which bring their own pilots."""
        self._is_provisioning = True
        pilots = self._pilots_by_allocation()
        for tracker in self._trackers.values():
            for allocation in tracker.fleet.live():
                tracker.take_pilots(allocation, pilots.get(allocation.id, []), now)
        wants = wants_of(self._fleets, runnable(self._matching, in_use, self._fleets, pilots, now))
        calls: list[SchedulerCall] = []
        for tracker in self._trackers.values():
            want = wants[tracker.fleet.id]
            tracker.is_wanted = want.nodes > 0
            calls += self._give_back(tracker, want, pilots, now)
            calls += next_submit(tracker, want, now)
        calls += self._listing_due(pilots, now)
        self._save()
        return calls

    def _note_leave(self, pilot: Pilot, now: float) -> None:
        """A pilot can come and go between two ticks, and its allocation has then not failed to start."""
        for tracker in self._trackers.values():
            allocation = tracker.find(pilot.offer.allocation or "")
            if allocation is not None and allocation.state is not ENDED:
                tracker.take_pilots(allocation, [pilot], now)

    def _tracker(self, fleet_id: int, even_removed: bool = False) -> FleetTracker:
        tracker = self._trackers.get(fleet_id)
        if tracker is None or (tracker.fleet.removed and not even_removed):
            raise InputError(f"there is no fleet {fleet_id}: `pilotage fleet list` lists them")
        return tracker

    def _keep_to_limit(self, fleet: FleetRow) -> None:
        for allocation in over_the_limit(fleet):
            allocation.dismissed = "its fleet's limit was lowered"

    def _hear_submit(
        self, tracker: FleetTracker, call: SubmitAllocation, reply: SchedulerReply, now: float
    ) -> None:
        if reply.submitted is None:
            outcome = reply.errors[call.fleet]
            tracker.fleet.unsure_until = now + UNSURE_SECONDS if reply.in_doubt else None
            tracker.fail(outcome, now)
        else:
            outcome = f"allocation {reply.submitted} of {plural(call.nodes, 'node')} was submitted"
            allocation = tracker.add(reply.submitted, call.nodes, now)
            if not call.spec.is_interchangeable_with(tracker.fleet.spec):
                tracker.outdate(allocation)
            self._keep_to_limit(tracker.fleet)
        self._matching.pilots.notes.append(f"fleet {call.fleet}: {outcome}")

    def _pilots_by_allocation(self) -> dict[str, list[Pilot]]:
        found: dict[str, list[Pilot]] = {}
        for pilot in self._matching.pilots.live.values():
            if pilot.offer.allocation is not None:
                found.setdefault(pilot.offer.allocation, []).append(pilot)
        return found

    def _give_back(
        self, tracker: FleetTracker, want: NodesWanted, pilots: dict[str, list[Pilot]], now: float
    ) -> list[SchedulerCall]:
        """Drains the pilots of allocations that are not needed, and cancels those that have none."""
        fleet = tracker.fleet
        surplus = surplus_allocations(fleet, want, now)
        tracker.surplus_since = min(tracker.surplus_since, now) if surplus else math.inf
        if fleet.removed or now - tracker.surplus_since >= _SURPLUS_SECONDS:
            for allocation in surplus:
                allocation.dismissed = "no longer needed"
        reserved = {pilot for held in self._matching.reservations.values() for pilot in held.shares}
        to_cancel, tracker.forgotten = tracker.forgotten, []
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
                self._matching.pilots.command(pilot, Command.DRAIN)
            # One whose pilots have just left ends by itself, and is then COMPLETED in the site's accounts.
            is_due = now - tracker.cancelled_at.get(allocation.id, -math.inf) > _CANCEL_AGAIN
            if allocation.dismissed and not own and is_due:
                if allocation.id in tracker.cancelled_at or not allocation.joined:
                    to_cancel.append(allocation.id)
                tracker.cancelled_at[allocation.id] = now
        return [CancelAllocations(fleet.id, fleet.spec, to_cancel)] if to_cancel else []

    def _listing_due(self, pilots: dict[str, list[Pilot]], now: float) -> list[SchedulerCall]:
        """Lists often while things change and seldom otherwise, since all users share the scheduler."""
        call = ListAllocations({}, {})
        clock, heartbeat = self._matching.pilots.clock, self._matching.pilots.heartbeat
        unchanged_for = math.inf
        for tracker in self._trackers.values():
            fleet = tracker.fleet
            with_pilots = {each.id: each.nodes for each in fleet.allocations if each.id in pilots}
            for pilot in (pilot for job in with_pilots for pilot in pilots[job]):
                if (silence := clock - pilot.lease.heard_at) > _SILENT_HEARTBEATS * heartbeat:
                    unchanged_for = min(unchanged_for, silence)
            # After a failed listing the fleet asks for nothing until one succeeds.
            is_unsure = fleet.unsure_until or tracker.scheduler_error is not None or not tracker.was_listed
            if with_pilots or fleet.live() or is_unsure:
                unchanged_for = min(unchanged_for, now - tracker.changed_at)
                call.specs[fleet.id] = fleet.spec
                call.with_pilots.update(with_pilots)
        pause = min(max(unchanged_for / 4, _LIST_SOONEST), _LIST_LATEST)
        if self._is_listing or not call.specs or now - self._listed_at < pause:
            return []
        self._is_listing = True
        return [call]

    def _save(self) -> None:
        changes = self._matching.jobs.changes
        for fleet_id, tracker in list(self._trackers.items()):
            fleet = tracker.fleet
            if fleet.removed and tracker.was_listed and not (fleet.live() or fleet.unsure_until):
                del self._trackers[fleet_id]
                changes.fleets[fleet_id] = None
            elif (stored := encode(fleet)) != self._stored.get(fleet_id):
                self._stored[fleet_id], changes.fleets[fleet_id] = stored, fleet
