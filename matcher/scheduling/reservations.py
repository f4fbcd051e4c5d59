"""Room set aside for a wide job or a gang, so that a stream of narrow jobs cannot starve it.

A reservation holds nothing: it only keeps later jobs off its pilots, unless they cannot delay it.
"""

from pilotage.core.model.resources import Resources
from pilotage.matcher.scheduling.layout import member_needs
from pilotage.matcher.state.demand import Demand
from pilotage.matcher.state.pilot import Pilot


class Reservation:
    """The share of each of some pilots that one waiting job is to get."""

    def __init__(self, job: int, demand: Demand, layout: list[Pilot], whole: bool = False) -> None:
        """`whole` keeps all of each pilot, for a job that must have it to itself."""
        self.job, self.layout, self._is_gang = job, layout, demand.gang
        self.shares: dict[Pilot, Resources] = {}
        for pilot, need in member_needs(demand, layout):
            self.shares[pilot] = self.shares.get(pilot, Resources()).plus(need)
        if whole:
            self.shares = {pilot: pilot.offer.resources for pilot in layout}

    def lets_in(self, pilot: Pilot, need: Resources, limit: float | None, now: float, at_most: int) -> int:
        """How many later jobs of this size and time limit may start on one of its pilots."""
        if limit is not None and (due := self._due(now)) is not None and now + limit <= due:
            return at_most
        share, spare = self.shares[pilot], pilot.space.free
        count = spare.minus(share).holds(need, at_most)
        if self._is_gang or not pilot.members:
            return count
        # It cannot start before something ends here, and whatever does will make room enough.
        held = {member.resources for member in pilot.members.values()}
        return max(count, min(spare.plus(each).minus(share).holds(need, at_most) for each in held))

    def _due(self, now: float) -> float | None:
        """Returns when time limits will have made room for it, or None if a job without one holds it."""
        due = now
        for pilot, share in self.shares.items():
            free = pilot.space.free
            ends = [
                ((member.row.started_at or member.row.matched_at) + limit, member.resources)
                for member in pilot.members.values()
                if (limit := member.attempt.template.needs.time_limit) is not None
            ]
            for end, resources in sorted(ends, key=lambda entry: entry[0]):
                if free.holds(share):
                    break
                free, due = free.plus(resources), max(due, end)
            if not free.holds(share):
                return None
        return due
