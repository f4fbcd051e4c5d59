"""The jobs that the fleets are to find nodes for."""

from collections import Counter
from collections.abc import Iterator

from pilotage.core.model.fleets import FleetRow
from pilotage.core.model.ids import IdSet
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.demand import Demand
from pilotage.matcher.state.pilot import Pilot

_LEAST_LEAD = 20.0


def runnable(
    matching: Matching, taken: IdSet, fleets: list[FleetRow], pilots: dict[str, list[Pilot]], now: float
) -> Iterator[tuple[Demand, int]]:
    """Waiting jobs that no `run` has taken, and running ones that will outlast their allocation."""
    for bucket in matching.queue.in_order():
        theirs = len(bucket.ids & taken) if taken else 0
        if (count := min(matching.allowance(bucket), bucket.count - theirs)) > 0:
            yield bucket.demand, count
    outlasting: set[int] = set()
    for fleet in fleets:
        for pilot in (pilot for allocation in fleet.live() for pilot in pilots.get(allocation.id, ())):
            if pilot.ends_at is not None and pilot.ends_at - now < _successor_lead(fleet):
                outlasting.update(_outlasting(pilot, pilot.ends_at))
    parts = Counter(map(matching.jobs.columns.parts.get, outlasting))
    yield from ((matching.queue.demand(part), count) for part, count in parts.items())


def _successor_lead(fleet: FleetRow) -> float:
    """How long before an allocation ends its successor is asked for: about the last wait in the queue."""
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
