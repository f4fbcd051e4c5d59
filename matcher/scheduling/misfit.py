"""The words for a `Misfit`."""

from collections.abc import Sequence

from pilotage.core.model.ids import IdSet
from pilotage.core.model.resources import Resources, describe_amount
from pilotage.core.model.states import PilotState
from pilotage.core.text import printable
from pilotage.core.units import format_duration, plural
from pilotage.matcher.scheduling.fit import Misfit, Obstacle, obstacle_on
from pilotage.matcher.state.demand import Demand, MemberShape
from pilotage.matcher.state.pilot import Pilot


def describe_misfit(misfit: Misfit) -> str:
    if misfit.obstacle is Obstacle.SIZE:
        return _size_problem(misfit.demand, misfit.pilots)
    demand, pilots = misfit.demand, _large_enough(misfit.demand, misfit.demand.shapes, misfit.pilots)
    if misfit.obstacle is Obstacle.TIME:
        return _time_problem(demand, [pilot.seconds_left(misfit.now) for pilot in pilots])
    aside = [p for p in pilots if not p.is_accepting or p.id == misfit.barred or p.health.runtime.reason]
    return "no pilot that fits it can take it now: " + "; ".join(map(_why_aside, aside[:3]))


def _large_enough(demand: Demand, shapes: Sequence[MemberShape], pilots: Sequence[Pilot]) -> list[Pilot]:
    """Returns the pilots that are large enough for at least one of the shapes."""
    return [p for p in pilots if any(obstacle_on(p, demand, shape) > Obstacle.SIZE for shape in shapes)]


def _size_problem(demand: Demand, pilots: Sequence[Pilot]) -> str:
    for tag in sorted(demand.tags):
        if not any(tag in pilot.tags for pilot in pilots):
            return f"it needs the tag {tag}, and no pilot has it"
    if demand.in_one_allocation and not any(pilot.offer.allocation for pilot in pilots):
        return "srun starts its ranks (--mpi srun), and no pilot is in a Slurm allocation"
    for shape in demand.shapes:
        if problem := _shape_problem(demand, shape, pilots):
            return problem
    if asked := demand.spread:
        tasks, (fewest, most) = asked.task_count, asked.node_range
        nodes = f" on {plural(fewest, 'node')}" if fewest > 1 or most < tasks else ""
        largest = max((pilot.offer.resources for pilot in pilots), key=lambda each: each.cpus)
        return (
            f"its {tasks} tasks{nodes} cannot be laid out on {plural(len(pilots), 'pilot')}: a node with one "
            f"task needs {asked.on_node(1).describe()}, and the largest pilot has {largest.describe()}"
        )
    wanted, offered = Resources(), Resources()
    for shape in demand.shapes:
        wanted = wanted.plus(shape.resources, shape.count)
    for pilot in pilots:
        offered = offered.plus(pilot.offer.resources)
    # A launcher that asks for nothing is no part of the problem, and under --ranks the user wrote none.
    asking = [shape for shape in demand.shapes if shape.per_pilot or shape.resources != Resources()]
    members = plural(sum(shape.count for shape in asking), "member")
    spread = next((f", {shape.per_pilot} to a pilot" for shape in asking if shape.per_pilot), "")
    spread += ", in one Slurm allocation" * demand.in_one_allocation
    return (
        f"its {members} need {wanted.describe()} at once{spread}, "
        f"and cannot be laid out on {plural(len(pilots), 'pilot')} with {offered.describe()}"
    )


def _time_problem(demand: Demand, left: list[float]) -> str:
    most = format_duration(max([0.0, *(seconds for seconds in left if seconds < demand.seconds)]))
    wanted = f"{format_duration(demand.seconds)} left (--time, --min-time, --checkpoint-signal)"
    if demand.gang:
        return f"it needs pilots with {wanted}, and cannot do without some that have at most {most}"
    return f"it needs a pilot with {wanted}, and those that fit it have at most {most}"


def _shape_problem(demand: Demand, shape: MemberShape, pilots: Sequence[Pilot]) -> str | None:
    if _large_enough(demand, [shape], pilots):
        return None
    if shape.container and not any(pilot.offer.containers for pilot in pilots):
        return "it needs a container runtime, and no pilot has apptainer or singularity on its PATH"
    for name, amount in shape.resources.amounts().items():
        most = max((pilot.offer.resources.amounts().get(name, 0) for pilot in pilots), default=0)
        if most < amount:
            has = (
                f"the most that a pilot has is {describe_amount(name, most)}" if most else "no pilot has any"
            )
            return f"it needs {describe_amount(name, amount)}, and {has}"
    extras = [f"the tag {tag}" for tag in sorted(demand.tags)] + ["a container runtime"] * shape.container
    return f"no one pilot has all that it needs: {', '.join([shape.resources.describe(), *extras])}"


def _why_aside(pilot: Pilot) -> str:
    row = pilot.row
    if pilot.is_quiet:
        return f"pilot {pilot.name} has gone silent"
    if row.state is not PilotState.ACTIVE:
        return f"pilot {pilot.name} is {row.state}" + (f" ({row.reason})" if row.reason else "")
    if row.reason:
        return f"pilot {pilot.name} " + (f"is held up: {pilot.trouble}" if pilot.trouble else row.reason)
    return f"pilot {pilot.name} is " + ("too near its end" if pilot.is_accepting else "starting")


def jobs_named(ids: IdSet) -> str:
    return f"{'job' if len(ids) == 1 else 'jobs'} {printable(str(ids), 80)}"
