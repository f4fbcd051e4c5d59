"""A gang is placed whole, starts in order, and ends whole."""

import pytest

from matcher_rig import role
from pilotage.core.model.spec import Mpi
from pilotage.core.model.states import Outcome
from pilotage.core.results import Fault

ROLES = [role("worker", 3, ready=b"true"), role("launcher", after=("worker",), leader=True)]
LAUNCHER = (1, 1, 3)


@pytest.fixture
def pilots(world):
    """The first gets two workers, and the second a worker and the launcher."""
    return world.pilot("a", 2), world.pilot("b", 2)


def newest_port(pilot, job):
    return [orders.gangs[job].port for orders in pilot.orders if job in orders.gangs][-1]


def bring_up(pilots):
    for pilot in pilots:
        for job, _, member in sorted(pilot.releases & pilot.held.keys()):
            pilot.start(job, member)
        pilot.say(ready=list(pilot.started))


def test_competing_gangs_never_each_hold_a_part(world):
    pilots = [world.pilot(name, 2) for name in "abc"]
    world.add(2, roles=ROLES)
    world.add(roles=ROLES)
    assert sorted(key for pilot in pilots for key in pilot.held) == [(1, 1, member) for member in range(4)]
    world.run_out()
    assert world.counts() == {"Done": 3}


def test_per_pilot_spreads_the_members(world):
    pilots = [world.pilot(name, 8) for name in "abc"]
    world.add(roles=[role("rank", 5, per_pilot=2)])
    assert [len(pilot.held) for pilot in pilots] == [2, 2, 1]


def test_every_pilot_of_a_gang_must_have_the_time(world):
    world.pilot("a", 2), world.pilot("b", 2, walltime=10)
    assert world.state(world.add(roles=ROLES, time=60)) == "Waiting"


@pytest.mark.parametrize("restart", [False, True])
def test_a_role_starts_once_those_it_follows_are_running_and_ready(world, pilots, restart):
    first, second = pilots
    world.add(roles=ROLES)
    first.start()
    second.start(member=2)
    first.say(ready=list(first.held))
    if restart:
        world.reboot()
        first.say(ready=list(first.held))
    assert LAUNCHER not in second.releases
    second.say(ready=[(1, 1, 2)])
    assert LAUNCHER in second.releases


def test_a_lost_release_is_repeated(world, pilots):
    world.add(roles=ROLES)
    bring_up(pilots)
    pilots[1].releases.clear()
    pilots[1].heartbeat()
    assert pilots[1].releases == {LAUNCHER}


@pytest.mark.parametrize("restart", [False, True])
def test_the_leaders_end_stops_the_others_and_that_is_no_failure(world, pilots, restart):
    first, second = pilots
    job = world.add(roles=ROLES)
    bring_up(pilots)
    second.finish(member=3)
    if restart:
        world.reboot()
    assert (first.cancels, world.state(job)) == (set(first.held), "Running")
    first.finish(job, Outcome.CANCELLED)
    second.fail(code=143)
    assert (world.state(job), world.outcomes(job)) == ("Done", ["succeeded"])
    assert "stopped because its gang ended" in [
        row.reason for row in world.machine.jobs.archive.attempts([(1, 2)])
    ]


def test_with_no_leader_it_ends_when_all_have(world, pilots):
    job = world.add(roles=[role("rank", 4)])
    pilots[0].finish()
    assert (pilots[1].cancels, world.outcomes(job)) == (set(), [None])
    pilots[1].finish()
    assert world.state(job) == "Done"


def test_it_is_retried_whole_with_a_new_port_once_every_member_is_gone(world, pilots):
    first, second = pilots
    job = world.add(roles=ROLES, retries=1)
    port = newest_port(first, job)
    first.fail()
    spare = world.pilot("c", 2)
    assert first.jobs == spare.jobs == []
    second.finish(job, Outcome.CANCELLED)
    assert world.attempts(job)[0].reason == "worker 0: exit code 1"
    assert (world.outcomes(job), newest_port(first, job) != port) == (["failed", None], True)


def test_a_member_that_fails_because_its_peer_was_lost_spends_no_retry(world, pilots):
    job = world.add(roles=ROLES)
    pilots[0].fail()
    pilots[1].vanish()
    assert (world.state(job), world.outcomes(job)) == ("Waiting", ["lost"])


@pytest.mark.parametrize(("skew", "reason"), [(-1, "worker 2: exit code 7"), (1, "worker 0: exit code 1")])
def test_the_member_that_failed_first_is_blamed_whichever_is_heard_first(world, pilots, skew, reason):
    job = world.add(roles=ROLES)
    pilots[0].fail()
    pilots[1].skew = skew
    pilots[1].fail(code=7, member=2)
    pilots[1].finish(job, Outcome.CANCELLED)
    assert (world.state(job), world.reason(job)) == ("Failed", reason)


def test_a_restart_does_not_charge_a_gang_for_a_pilots_fault(world, pilots):
    job = world.add(roles=ROLES, max_reschedules=0)
    pilots[0].fail_launch(fault=Fault.PILOT)
    world.reboot()
    pilots[1].finish(job, Outcome.CANCELLED)
    assert world.state(job) == "Waiting"


def test_an_at_most_once_gang_fails_if_any_member_may_have_run(world, pilots):
    job = world.add(roles=ROLES, at_most_once=True)
    pilots[0].fail_launch()
    pilots[1].vanish()
    assert world.state(job) == "Failed"


def test_a_gang_cancelled_after_its_leaders_success_accepts_no_result(world, pilots):
    job = world.add(roles=ROLES)
    pilots[1].finish(member=3)
    world.cancel(job)
    world.run_out()
    assert (world.state(job), world.outcomes(job)) == ("Killed", ["cancelled"])


@pytest.mark.parametrize("restart", [False, True])
def test_no_member_starts_until_every_pilot_has_tried_the_port(world, pilots, restart):
    first, second = pilots
    second.heartbeat = lambda: None
    world.add(roles=ROLES)
    if restart:
        world.reboot()
    first.heartbeat()
    assert first.held and second.held and not first.releases | second.releases
    second.say(held=list(second.held))
    assert first.releases | second.releases == {(1, 1, member) for member in range(3)}


def test_ranks_that_srun_starts_keep_to_one_allocation(world):
    def pilot(name, allocation):
        return world.pilot(name, 2, allocation=allocation)

    apart = [pilot("a", None), pilot("b", "7"), pilot("c", "8")]
    job = world.add(roles=[role("rank", 3)], mpi=Mpi(3, family="srun"))
    assert "in one Slurm allocation" in world.why(job)
    assert [len(each.held) for each in [*apart, pilot("d", "8")]] == [0, 0, 2, 1]
