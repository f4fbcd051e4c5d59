"""Where the members of one job would go, given some pilots and the space on each."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence

from pilotage.core.model.batch_job import Shape
from pilotage.core.model.resources import Resources
from pilotage.matcher.state.demand import Demand, MemberShape
from pilotage.matcher.state.pilot import Pilot, Space

Admits = Callable[[Pilot, MemberShape], bool]


def lay_out(demand: Demand, spaces: Sequence[tuple[Pilot, Space]], admits: Admits) -> list[Pilot] | None:
    """Returns a pilot for each member, using few pilots, or None if they do not all fit."""
    if not demand.in_one_allocation:
        return _lay_out_on(demand, spaces, admits)
    allocations: dict[str, list[tuple[Pilot, Space]]] = {}
    for pilot, space in spaces:
        if pilot.offer.allocation is not None:
            allocations.setdefault(pilot.offer.allocation, []).append((pilot, space))
    return next(filter(None, (_lay_out_on(demand, each, admits) for each in allocations.values())), None)


def _lay_out_on(demand: Demand, spaces: Sequence[tuple[Pilot, Space]], admits: Admits) -> list[Pilot] | None:
    roomiest = sorted(spaces, key=lambda entry: -entry[1].free.cpus)
    if demand.spread:
        return _spread_over(demand.spread, demand.shapes[0], roomiest, admits)
    if len(demand.shapes) == 1 and demand.shapes[0].count == 1:
        (shape,) = demand.shapes
        return next(
            ([p] for p, space in roomiest if admits(p, shape) and space.holds(shape.resources, 1)), None
        )
    # The hardest to place go first. If that fails, so might not the order in which the roles were written.
    hardest = sorted(range(len(demand.shapes)), key=lambda at: _difficulty(demand.shapes[at]), reverse=True)
    written = list(range(len(demand.shapes)))
    for order, pilots in ((hardest, roomiest), (hardest, roomiest[::-1]), (written, roomiest)):
        if layout := _first_fit(demand.shapes, order, pilots, admits):
            return layout
    return None


def _spread_over(
    shape: Shape, first: MemberShape, roomiest: Sequence[tuple[Pilot, Space]], admits: Admits
) -> list[Pilot] | None:
    """As Slurm does: the fewest nodes, with one task on each, and then each filled in turn."""
    tasks, (fewest, most) = shape.task_count, shape.node_range
    counts = range(1, min(shape.tasks_per_node or tasks, tasks) + 1)
    if shape.overcommit:  # Every node has room for all tasks, and they are shared out evenly.
        counts = counts[: -(-tasks // fewest)]

    def room_in(space: Space) -> int:
        counted = first.resources.counted
        return bisect_left(counts, True, key=lambda count: not space.holds(shape.on_node(count, counted), 1))

    rooms = [(pilot, room) for pilot, space in roomiest if admits(pilot, first) and (room := room_in(space))]
    rooms.sort(key=lambda entry: -entry[1])
    layout: list[Pilot] = []
    for number, (pilot, room) in enumerate(rooms[:most], 1):
        layout += [pilot] * min(room, tasks - len(layout) - max(fewest - number, 0))
        if len(layout) == tasks:
            return layout
    return None


def _difficulty(shape: MemberShape) -> tuple[int, ...]:
    need, together = shape.resources, shape.per_pilot or 1
    return need.gpus * together, len(need.counted), shape.container, need.cpus * together, need.mem * together


def _first_fit(
    shapes: Sequence[MemberShape], order: list[int], spaces: Sequence[tuple[Pilot, Space]], admits: Admits
) -> list[Pilot] | None:
    used: dict[Pilot, Space] = {}
    placed: dict[int, list[Pilot]] = {}
    for at in order:
        shape, chosen = shapes[at], placed.setdefault(at, [])
        for pilot, space in [*used.items(), *((p, s) for p, s in spaces if p not in used)]:
            wanted = min(shape.count - len(chosen), shape.per_pilot or shape.count)
            if not wanted:
                break
            count = space.holds(shape.resources, wanted) if admits(pilot, shape) else 0
            if count and (count == wanted or shape.per_pilot is None):
                trial = used.get(pilot) or used.setdefault(pilot, space.copy())
                for _ in range(count):
                    trial.take(shape.resources)
                chosen += [pilot] * count
        if len(chosen) < shape.count:
            return None
    return [pilot for at in sorted(placed) for pilot in placed[at]]


def member_shapes(demand: Demand) -> list[MemberShape]:
    return [shape for shape in demand.shapes for _ in range(shape.count)]


def member_needs(demand: Demand, layout: list[Pilot]) -> list[tuple[Pilot, Resources]]:
    """What each member takes of its pilot."""
    if shape := demand.spread:
        counted = demand.shapes[0].resources.counted
        return [(pilot, shape.on_node(tasks, counted)) for pilot, tasks in Counter(layout).items()]
    return [(pilot, each.resources) for pilot, each in zip(layout, member_shapes(demand), strict=True)]


def fits_now(demand: Demand, layout: list[Pilot]) -> bool:
    """Whether this very layout can be granted, member by member."""
    spaces = {pilot: pilot.space.copy() for pilot in set(layout)}
    for pilot, need in member_needs(demand, layout):
        if not spaces[pilot].holds(need, 1):
            return False
        spaces[pilot].take(need)
    return True
