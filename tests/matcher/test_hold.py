"""Holding jobs and releasing them."""

from matcher_rig import role, stage
from pilotage.core.model.states import Outcome
from pilotage.core.protocol import requests


def test_held_jobs_are_passed_over_until_they_are_released(world):
    world.add(4)
    assert (world.hold(1, 3), world.hold(1)) == (2, 0)
    world.reboot()
    world.pilot("a")
    assert world.run_out() == [2, 4]
    assert (world.state(1), world.reason(1)) == ("Blocked", "it is held")
    assert world.why(1) == "Job 1 is Blocked: it is held, until `pilotage release 1`."
    assert world.ask(requests.Watch([(1, 5)])).held == 2
    assert (world.release(), world.release()) == (2, 0)
    assert world.run_out() == [1, 3]


def test_a_held_job_needs_both_its_release_and_its_predecessor(world):
    world.run(stage(label="a"), stage(label="b", after=(0,)), stage(label="c", after=(0,)))
    pilot = world.pilot("a", 3)
    world.hold(2, 3)
    assert "Besides, it waits for job 1 (a), which is Matched" in world.why(2)
    world.release(2)
    assert (world.state(2), world.reason(2), pilot.jobs) == ("Blocked", "", [1])
    assert world.run_out() == [1, 2]
    world.reboot()
    assert world.why(3) == "Job 3 is Blocked: it is held, until `pilotage release 3`."
    world.release(3)
    assert world.run_out() == [3]


def test_why_names_a_held_predecessor(world):
    world.run(stage(label="a"), stage(label="b", after=(0,)))
    world.hold(1)
    assert "job 1 (a), which is Blocked and held" in world.why(2)


def test_a_hold_outlasts_being_skipped_and_retried(world):
    world.run(stage(label="a"), stage(label="b", after=(0,)))
    pilot = world.pilot("a")
    world.hold(2)
    pilot.fail()
    assert world.states() == ["Failed", "Skipped"]
    world.retry(1)
    assert (world.run_out(), world.reason(2)) == ([1], "it is held")


def test_a_held_follower_waits_for_a_retried_job_again(world):
    world.run(stage(label="a"), stage(label="b", after_any=(0,)))
    pilot = world.pilot("a", 2)
    world.hold(2)
    pilot.fail()
    world.retry(1)
    world.release(2)
    assert world.states() == ["Matched", "Blocked"]
    assert world.run_out() == [1, 2]


def test_a_running_job_goes_on_and_is_held_if_it_must_run_again(world):
    world.add(2, retries=1)
    pilot = world.pilot("a", 2)
    pilot.start()
    assert (world.hold(), pilot.cancels) == (2, set())
    assert "will not start again until `pilotage release 1`" in world.why(1)
    world.reboot()
    pilot.finish(1)
    pilot.fail(2)
    assert (world.states(), pilot.jobs) == (["Done", "Blocked"], [])
    assert world.release() == 1
    pilot.fail(2)
    assert world.state(2) == "Failed"


def test_a_job_that_its_pilot_hands_back_is_held(world):
    world.add()
    pilot = world.pilot("a")
    world.hold(1)
    pilot.finish(1, Outcome.RETURNED)
    assert (world.state(1), pilot.jobs) == ("Blocked", [])


def test_a_release_waits_for_a_cancelled_attempt_to_be_gone(world):
    world.add()
    pilot = world.pilot("a", 2)
    world.cancel(1), world.retry(1), world.hold(1), world.release(1)
    assert len(pilot.held) == 1
    pilot.finish(1, Outcome.CANCELLED)
    assert list(pilot.held) == [(1, 2, 0)]


def test_a_held_job_that_is_requeued_is_blocked_at_once(world):
    world.add()
    world.pilot("a").start()
    world.hold(1)
    world.ask(requests.Requeue([(1, 2)]))
    assert (world.state(1), world.reason(1)) == ("Blocked", "it is held")


def test_cancel_ends_a_hold(world):
    world.add()
    world.hold(1), world.cancel(1), world.retry(1)
    assert world.state(1) == "Waiting"


def test_a_hold_outlasts_a_resume_and_max_failures(world):
    world.run(stage(3), max_failures=1)
    world.hold(2)
    world.pilot("a").fail()
    assert world.states() == ["Failed", "Killed", "Killed"]
    world.run(stage(3), max_failures=1)
    assert (world.run_out(), world.state(2)) == ([1, 3], "Blocked")


def test_a_held_gang_gives_up_its_reservation(world):
    world.add()
    pilot = world.pilot("a", 2)
    gang = world.add(roles=[role("rank", 2)])
    narrow = world.add()
    world.wait(1)
    assert pilot.jobs == [1]
    world.hold(gang)
    assert pilot.jobs == [1, narrow]


def test_a_job_that_was_ready_when_held_no_longer_needs_its_predecessor(world):
    world.add()
    pilot = world.pilot("a")
    pilot.finish()
    world.add(after_ids=[(1, 2)], cpus=2)
    world.ask(requests.Forget(1))
    world.hold(2)
    world.reboot()
    world.release(2)
    assert world.state(2) == "Waiting"
