"""How many nodes each fleet would need for the jobs that could run now."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from pilotage.core.model.fleets import FAILURES_TO_PAUSE, AllocationState, FleetRow, NodeShape
from pilotage.core.model.resources import Resources
from pilotage.core.model.rows import PilotRow
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol.messages import Offer, Phase
from pilotage.core.units import format_duration
from pilotage.matcher.scheduling.fit import Misfit, Obstacle, fit
from pilotage.matcher.scheduling.misfit import describe_misfit
from pilotage.matcher.state.demand import Demand
from pilotage.matcher.state.lease import PilotLease
from pilotage.matcher.state.pilot import Pilot

# What a pilot spends on starting, and keeps back to leave cleanly.
_OVERHEAD_SHARE, _OVERHEAD_MOST = 0.25, 60.0


class JobNodes(NamedTuple):
    """The nodes that one job takes, which can be a fraction, and how many it needs at the same time."""

    nodes: float
    at_once: int


class NodesWanted(Struct):
    """How many more nodes one fleet could fill with jobs."""

    nodes: float = 0.0
    at_once: int = 0
    """The most that one waiting gang needs."""


def wants_of(fleets: Sequence[FleetRow], runnable: Iterable[tuple[Demand, int]]) -> dict[int, NodesWanted]:
    wants = {fleet.id: NodesWanted() for fleet in fleets}
    for demand, count in runnable:
        left = float(count)
        for fleet, size in fleets_for(fleets, demand):
            want = wants[fleet.id]
            running = sum(
                allocations_counted(fleet, each.nodes)
                for each in fleet.live()
                if each.state is AllocationState.RUNNING
            )
            room = max((fleet.spec.max_allocations - running) * fleet.spec.nodes - want.nodes, 0)
            if left > 1e-9:
                want.nodes += left * size.nodes
                want.at_once = max(want.at_once, size.at_once)
            left -= room / size.nodes
    return wants


def allocations_counted(fleet: FleetRow, nodes: int) -> int:
    """An allocation that was widened for a gang counts as several."""
    return -(-nodes // fleet.spec.nodes)


def fleets_for(fleets: Sequence[FleetRow], demand: Demand) -> list[tuple[FleetRow, JobNodes]]:
    """The fleets to ask, in order. GPU nodes are asked for only for GPU jobs, unless no others fit."""
    needs_gpus = any(shape.resources.gpus for shape in demand.shapes)
    ranked: dict[tuple[bool, bool], list[tuple[FleetRow, JobNodes]]] = {}
    for fleet in fleets:
        if not fleet.removed and (size := _nodes_on(fleet, demand)):
            is_other_kind = bool(fleet.spec.estimate.resources.gpus) != needs_gpus
            ranked.setdefault((is_other_kind, fleet.failures >= FAILURES_TO_PAUSE), []).append((fleet, size))
    if not ranked:
        return []
    # A paused fleet still wants its share, so that it tries again; one that works is asked as well.
    kind = min(ranked)[0]
    return ranked.get((kind, False)) or ranked[kind, True]


def why_unfit(fleet: FleetRow, demand: Demand) -> str:
    misfit = _fit_on(fleet.shape, _most_nodes(fleet, demand), _usable_seconds(fleet), demand)
    assert isinstance(misfit, Misfit)
    if misfit.obstacle is Obstacle.TIME:
        return (
            f"it needs {format_duration(demand.seconds)}, "
            f"and a walltime of {format_duration(fleet.spec.walltime)} "
            f"leaves about {format_duration(_usable_seconds(fleet))}"
        )
    estimate = " (an estimate: if its nodes have more, add it again with --cpus, --mem or --gpus)"
    return describe_misfit(misfit) + (estimate if fleet.seen is None else "")


def _usable_seconds(fleet: FleetRow) -> float:
    return fleet.spec.walltime - min(fleet.spec.walltime * _OVERHEAD_SHARE, _OVERHEAD_MOST)


def _most_nodes(fleet: FleetRow, demand: Demand) -> int:
    return min(fleet.spec.nodes * fleet.spec.max_allocations, sum(shape.count for shape in demand.shapes))


def _nodes_on(fleet: FleetRow, demand: Demand) -> JobNodes | None:
    return _job_nodes(fleet.shape, _most_nodes(fleet, demand), _usable_seconds(fleet), demand)


@lru_cache(4096)
def _job_nodes(shape: NodeShape, most_nodes: int, seconds: float, demand: Demand) -> JobNodes | None:
    layout = _fit_on(shape, most_nodes, seconds, demand)
    if isinstance(layout, Misfit):
        return None
    if (nodes := len(set(layout))) > 1:
        return JobNodes(nodes, nodes)
    need = Resources()
    for each in demand.shapes:
        need = need.plus(each.resources, each.count)
    return JobNodes(1 / max(layout[0].total.holds(need, 4096), 1), 1)


def _fit_on(shape: NodeShape, nodes: int, seconds: float, demand: Demand) -> list[Pilot] | Misfit:
    """On the pilots that a new allocation would bring."""
    offer = Offer("", shape.resources, ProcessIdentity("", 0), shape.tags, shape.containers, allocation="new")
    pilots = [Pilot(PilotRow(str(number), offer, 0.0), 0, PilotLease(0.0, 0.0)) for number in range(nodes)]
    for pilot in pilots:
        pilot.phase, pilot.ends_at = Phase.ACCEPTING, seconds
    return fit(demand, pilots)
