"""Could this job fit there? Matching, `why`, a run's end and the fleets all ask here.

The answer ignores the jobs that are running, since they will end.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from pilotage.matcher.scheduling.layout import lay_out
from pilotage.matcher.state.demand import Demand, MemberShape
from pilotage.matcher.state.pilot import Pilot


class Obstacle(IntEnum):
    """What keeps a job from a pilot. Lower values are more permanent."""

    SIZE = 0  # It lacks the resources, a tag or a container runtime.
    TIME = 1  # Its walltime ends too soon.
    BARRED = 2  # This job has checkpointed there, too near its end to go back.
    HEALTH = 3  # It is quarantined, or its container runtime is.
    NOT_ACCEPTING = 4  # It is starting, silent, held up or leaving.
    NONE = 5


class Misfit(NamedTuple):
    """Why some pilots could not run a job even if they were empty. `describe_misfit` words it."""

    obstacle: Obstacle
    demand: Demand
    pilots: Sequence[Pilot]
    now: float | None
    barred: str | None

    @property
    def is_lasting(self) -> bool:
        """No waiting will mend it."""
        return self.obstacle <= Obstacle.TIME


def obstacle_on(
    pilot: Pilot, demand: Demand, shape: MemberShape, now: float | None = None, barred: str | None = None
) -> Obstacle:
    """For a job, or one member of a gang. With no `now`, the pilot is taken as it was when it joined."""
    if not (
        demand.tags <= pilot.tags
        and (pilot.offer.containers or not shape.container)
        and pilot.total.holds(shape.resources, 1)
    ):
        return Obstacle.SIZE
    if pilot.seconds_left(now) < demand.seconds:
        return Obstacle.TIME
    if pilot.id == barred:
        return Obstacle.BARRED
    health = pilot.health
    if health.quarantine.reason is not None or (shape.container and health.runtime.reason is not None):
        return Obstacle.HEALTH
    return Obstacle.NONE if pilot.is_accepting else Obstacle.NOT_ACCEPTING


def fit(
    demand: Demand, pilots: Sequence[Pilot], now: float | None = None, barred: str | None = None
) -> list[Pilot] | Misfit:
    """A pilot for each member, or else the most lasting obstacle that no layout avoids."""
    empty, unavoidable = [(pilot, pilot.total) for pilot in pilots], Obstacle.NONE

    def admits(pilot: Pilot, shape: MemberShape) -> bool:
        return obstacle_on(pilot, demand, shape, now, barred) >= unavoidable

    while not (layout := lay_out(demand, empty, admits)):
        unavoidable = Obstacle(unavoidable - 1)
        if unavoidable is Obstacle.SIZE:
            break
    if layout and unavoidable is Obstacle.NONE:
        return layout
    return Misfit(unavoidable, demand, pilots, now, barred)


def lasting_misfit(demand: Demand, pilots: Sequence[Pilot]) -> Misfit | None:
    """What kept the job from these pilots even when they were new."""
    found = fit(demand, pilots)
    return found if isinstance(found, Misfit) and found.is_lasting else None
