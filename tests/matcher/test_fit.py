"""`fit` says of idle pilots just what matching does with them, and names the right obstacle."""

from contextlib import closing

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from matcher_rig import World, role
from pilotage.core.model.spec import Mpi
from pilotage.core.protocol.requests import Drain
from pilotage.core.results import Fault
from pilotage.matcher.scheduling.fit import Misfit, Obstacle, fit
from pilotage.matcher.scheduling.misfit import describe_misfit

IMAGE = b"image.sif"
PILOTS = st.fixed_dictionaries(
    {
        "cpus": st.sampled_from([4, 2, 1]),
        "mem": st.sampled_from([8, 2]),
        "gpus": st.sampled_from([2, 0]),
        "tags": st.sampled_from([("big",), ()]),
        "containers": st.sampled_from([True, False]),
        "walltime": st.sampled_from([None, 600, 60]),
        "allocation": st.sampled_from(["1", "2", None]),
        "condition": st.sampled_from([None, None, None, "drained", Fault.PILOT, Fault.RUNTIME]),
    }
)
NEEDS = {"tags": st.just(("big",)), "time": st.sampled_from([60.0, 300.0])}
SINGLES = st.fixed_dictionaries(
    {"cpus": st.sampled_from([0.5, 1, 2, 3])},
    optional={"mem": st.just(4), "gpus": st.sampled_from([0.5, 2]), "image": st.just(IMAGE), **NEEDS},
)
ROLES = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from([1, 0, 2]), st.sampled_from([None, 1])),
    min_size=1,
    max_size=2,
).map(lambda drawn: [role(f"r{at}", *each[:2], per_pilot=each[2]) for at, each in enumerate(drawn)])
GANGS = st.fixed_dictionaries({"roles": ROLES}, optional={"mpi": st.just(Mpi(1, family="srun")), **NEEDS})


def add_pilot(world, name, condition=None, **offer):
    """A tag of its own lets a job reach it alone, to fail there."""
    pilot = world.pilot(name, **offer | {"tags": (name, *offer.get("tags", ()))})
    if condition == "drained":
        world.ask(Drain(name))
    elif condition:
        job = world.add(tags=(name,))
        pilot.fail_launch(fault=condition)
        world.cancel(job)
        if pilot.held:
            pilot.finish()


def fit_and_match(world, job):
    job_id = world.add(**job)
    machine = world.machine
    demand = machine.queue.demand(machine.jobs.part_of(job_id).part.id)
    return fit(demand, list(machine.pilots.live.values()), world.now), world.state(job_id)


@settings(max_examples=300, deadline=None)
@given(st.lists(PILOTS, min_size=1, max_size=4), SINGLES | GANGS)
def test_a_job_is_granted_exactly_when_it_fits(pilots, job):
    world = World()
    with closing(world.connection):
        for number, pilot in enumerate(pilots):
            add_pilot(world, f"p{number}", **pilot)
        found, state = fit_and_match(world, job)
    event(found.obstacle.name if isinstance(found, Misfit) else "fits")
    assert state == ("Waiting" if isinstance(found, Misfit) else "Matched")
    if isinstance(found, Misfit):
        assert not describe_misfit(found).endswith(": ")


@pytest.mark.parametrize(
    ("pilots", "obstacle"),
    [
        ([{"cpus": 1, "walltime": 60}], Obstacle.SIZE),
        ([{"cpus": 1}, {"walltime": 60}], Obstacle.TIME),
        ([{"walltime": 60}, {"condition": Fault.PILOT}], Obstacle.HEALTH),
        ([{"condition": Fault.RUNTIME}], Obstacle.HEALTH),
        ([{"condition": Fault.PILOT}, {"condition": "drained"}], Obstacle.NOT_ACCEPTING),
    ],
)
def test_the_obstacle_is_that_of_the_most_hopeful_pilot(world, pilots, obstacle):
    for number, pilot in enumerate(pilots):
        add_pilot(world, f"p{number}", **{"cpus": 2, "containers": True} | pilot)
    assert fit_and_match(world, {"cpus": 2, "time": 300.0, "image": IMAGE})[0].obstacle is obstacle
