"""Leases, reconciliation and restarts: one test for each race."""

import pytest

from matcher_rig import TIMEOUT, World, stage
from pilotage.core.errors import InputError
from pilotage.core.model.states import Outcome
from pilotage.core.protocol.messages import Command, Hello, Phase
from pilotage.core.protocol.requests import Drain
from pilotage.core.results import Result


def test_a_job_goes_through_its_states(world):
    job = world.add()
    assert world.state(job) == "Waiting"
    pilot = world.pilot("a")
    assert world.state(job) == "Matched"
    pilot.start()
    assert world.state(job) == "Running"
    pilot.finish()
    assert (world.state(job), pilot.orders[-1].acks) == ("Done", [(job, 1, 0)])


def test_a_silent_pilot_is_lost_at_the_timeout_and_not_before(world):
    job, pilot = world.add(), world.pilot("a")
    pilot.is_silent = True
    world.wait(TIMEOUT - 1)
    assert world.state(job) == "Matched"
    world.wait(2)
    assert (world.state(job), world.outcomes(job), pilot.row.state) == ("Waiting", ["lost"], "lost")


@pytest.mark.parametrize(
    ("timeout", "ran", "waits"), [(None, 0, 10), (None, 300, 40), (None, 7000, 600), (20, 300, 20)]
)
def test_a_silent_pilot_gets_longer_for_an_old_job_unless_the_user_has_chosen(timeout, ran, waits):
    world = World(timeout)
    job, pilot = world.add(), world.pilot("a")
    pilot.start()
    world.now += ran
    world.wait(1)
    pilot.is_silent = True
    world.wait(waits - 1)
    assert world.state(job) == "Running"
    world.wait(2.5)
    assert world.state(job) == "Waiting"
    world.connection.close()


def test_the_next_matcher_keeps_to_a_long_lease():
    world = World(None)
    job, pilot = world.add(), world.pilot("a")
    pilot.start()
    world.now += 300
    world.wait(1)
    pilot.is_silent = True
    world.reboot()
    world.wait(40)
    assert world.state(job) == "Running"
    world.wait(10)
    assert world.state(job) == "Waiting"
    world.connection.close()


def test_any_message_renews_the_lease_even_a_doubled_one(world):
    job, pilot = world.add(), world.pilot("a")
    report, pilot.is_silent = pilot.compose(), True
    for _ in range(3):
        world.wait(TIMEOUT - 5)
        world.hear(report)
    assert world.outcomes(job) == [None]


def test_the_matchers_own_stall_expires_no_lease(world):
    job, pilot = world.add(), world.pilot("a")
    world.tick(100 * TIMEOUT)
    assert (world.state(job), pilot.row.state) == ("Matched", "active")


def test_a_pilot_that_has_gone_quiet_is_granted_nothing(world):
    world.pilot("a").is_silent = True
    world.wait(TIMEOUT / 2)
    assert world.state(world.add()) == "Waiting"


def test_a_pilot_that_comes_back_has_its_result_refused_and_its_attempts_killed(world):
    world.add(2)
    old = world.pilot("a", 2)
    old.vanish()
    world.pilot("b", 2)
    assert old.heartbeat() is False
    world.greet(old)
    old.finish(1)
    assert old.cancels == {(1, 1, 0), (2, 1, 0)}
    assert old.orders[-1].acks == [(1, 1, 0)]
    assert (world.outcomes(1), old.row.state) == (["lost", None], "active")


def test_a_lost_grant_is_repaired_at_no_cost(world):
    pilot = world.pilot("a")
    pilot.is_deaf = True
    job = world.add(max_reschedules=0, at_most_once=True)
    pilot.is_deaf = False
    world.wait(2)
    assert (world.outcomes(job), list(pilot.held)) == (["returned", None], [(job, 2, 0)])
    assert pilot.orders[-1].environments


def test_a_report_that_crossed_a_grant_does_not_take_it_back(world):
    pilot = world.pilot("a")
    crossing = pilot.compose(held=[])
    job = world.add()
    world.hear(crossing)
    assert world.outcomes(job) == [None]


def test_a_report_from_before_a_restart_takes_back_and_attracts_nothing(world):
    pilot = world.pilot("a", 2)
    stale = pilot.compose(held=[])
    world.add()
    world.restart()
    world.add()
    world.hear(stale)
    assert (world.states(), world.outcomes(1)) == (["Matched", "Waiting"], [None])


def test_a_repeated_result_is_acknowledged_and_counted_once(world):
    job, pilot = world.add(retries=1), world.pilot("a")
    pilot.fail()
    pilot.say(results=[((job, 1, 0), Result(Outcome.FAILED))])
    assert (world.outcomes(job), pilot.orders[-1].acks) == (["failed", None], [(job, 1, 0)])


def test_a_lost_cancel_is_repeated_and_the_room_is_held_until_it_is_confirmed(world):
    world.add(2)
    pilot = world.pilot("a")
    pilot.is_deaf = True
    world.cancel(1)
    pilot.is_deaf = False
    pilot.heartbeat()
    assert (pilot.cancels, world.states()) == ({(1, 1, 0)}, ["Killed", "Waiting"])
    pilot.finish(1)  # It had succeeded meanwhile.
    assert (world.states(), world.outcomes(1)) == (["Killed", "Matched"], ["cancelled"])


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_retried_after_a_cancel_waits_for_its_old_attempt(world, restart):
    job, pilot = world.add(), world.pilot("a", 2)
    world.cancel(job)
    world.retry(job)
    if restart:
        world.reboot()
    assert list(pilot.held) == [(job, 1, 0)]
    pilot.finish(job, Outcome.CANCELLED)
    assert list(pilot.held) == [(job, 2, 0)]


def test_running_jobs_run_on_through_a_restart(world):
    world.add(3)
    pilot = world.pilot("a", 2)
    pilot.start()
    world.reboot()
    assert (world.states(), pilot.cancels) == (["Running", "Running", "Waiting"], set())
    world.run_out()
    assert [world.outcomes(job) for job in (1, 2, 3)] == [["succeeded"]] * 3


def test_an_attempt_keeps_its_size_through_a_resume_and_a_restart(world):
    pilot = world.pilot("a", 4)
    world.run(stage(2, cpus=4))
    world.run(stage(2, cpus=1))
    world.reboot()
    assert pilot.jobs == [1]


def test_a_spooled_last_report_is_taken_in_by_the_next_matcher(world):
    world.add(2, max_reschedules=0)
    pilot = world.pilot("a", 2)
    spooled = pilot.compose(phase=Phase.GONE, results=[((1, 1, 0), Result(Outcome.SUCCEEDED))], held=[])
    world.restart()
    world.hear(spooled)
    assert (world.states(), world.outcomes(2), pilot.row.state) == (
        ["Done", "Waiting"],
        ["returned"],
        "ended",
    )


def test_a_late_hello_does_not_bring_an_ended_pilot_back(world):
    pilot = world.pilot("a")
    pilot.say(phase=Phase.GONE)
    world.machine.handle(Hello(pilot.id, pilot.offer), world.now)
    world.wait(TIMEOUT + 1)
    assert pilot.row.state == "ended"


def test_a_pilot_that_was_only_thought_killed_may_return_to_have_its_attempts_ended(world):
    job, pilot = world.add(), world.pilot("a")
    pilot.phase = Phase.STOPPING
    pilot.heartbeat()
    pilot.vanish()
    world.greet(pilot)
    assert pilot.cancels == {(job, 1, 0)}


def test_a_drained_pilot_finishes_its_jobs_and_gets_no_more_even_after_a_restart(world):
    world.add(2)
    pilot = world.pilot("a")
    world.ask(Drain("a"))
    world.reboot()
    pilot.finish()
    assert (world.states(), pilot.orders[-1].command) == (["Done", "Waiting"], Command.DRAIN)
    with pytest.raises(InputError, match="no live pilot is named b"):
        world.ask(Drain("b"))


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_clock_that_is_an_hour_off_leaves_true_times(world, skew):
    pilot = world.pilot("a")
    pilot.skew = skew
    job, began = world.add(), world.now
    pilot.start()
    world.wait(2 * TIMEOUT)
    pilot.finish()
    (row,) = world.attempts(job)
    assert (row.outcome, row.started_at, row.ended_at) == ("succeeded", began, began + 2 * TIMEOUT)
