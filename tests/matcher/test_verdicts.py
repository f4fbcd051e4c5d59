"""What each way of ending costs a job."""

import pytest

from matcher_rig import stage
from pilotage.core.model.states import Outcome
from pilotage.core.protocol.messages import Phase


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.TIMED_OUT, Outcome.OUT_OF_MEMORY])
def test_a_payload_that_ran_spends_a_retry(world, outcome):
    job, pilot = world.add(retries=2), world.pilot("a")
    for _ in range(3):
        world.reboot()
        pilot.finish(job, outcome)
    assert (world.state(job), world.outcomes(job)) == ("Failed", [outcome] * 3)


@pytest.mark.parametrize(
    "outcome", [Outcome.LAUNCH_FAILED, Outcome.LOST, Outcome.INTERRUPTED, Outcome.RETURNED]
)
def test_what_is_not_the_payloads_fault_spends_no_retry(world, outcome):
    job, pilot = world.add(retries=1), world.pilot("a")
    pilot.finish(job, outcome)
    pilot.fail()
    pilot.finish()
    assert world.outcomes(job) == [outcome, "failed", "succeeded"]


def test_a_job_that_kills_its_worker_every_time_fails_after_its_reschedules(world):
    job, pilot = world.add(max_reschedules=2), world.pilot("a")
    for _ in range(3):
        pilot.finish(job, Outcome.LOST, reason="its worker died")
    assert (world.state(job), world.reason(job)) == (
        "Failed",
        "its worker died (gave up after 2 reschedules)",
    )


def test_success_with_a_warning_is_done(world):
    job = world.add(retries=1)
    world.pilot("a").finish(reason="its scratch folder could not be removed")
    assert (world.state(job), world.reason(job)) == ("Done", "its scratch folder could not be removed")


def test_ten_interruptions_without_a_checkpoint_fail_a_job(world):
    job, pilot = world.add(max_reschedules=0), world.pilot("a")
    for _ in range(10):
        pilot.finish(job, Outcome.INTERRUPTED, reason="its pilot stopped")
    assert world.state(job) == "Failed"
    assert world.reason(job) == "interrupted 10 times without a checkpoint: its pilot stopped"


def test_a_job_that_checkpoints_may_be_interrupted_for_ever(world):
    job, pilot = world.add(max_reschedules=0), world.pilot("a")
    for _ in range(120):
        pilot.finish(job, Outcome.INTERRUPTED, checkpointed=True, seconds=60)
    assert world.state(job) == "Matched"


def test_a_job_that_checkpointed_does_not_go_back_to_a_pilot_near_its_end(world):
    job, pilot = world.add(), world.pilot("a", walltime=12)
    pilot.start()
    world.wait(10)
    pilot.finish(job, Outcome.INTERRUPTED, checkpointed=True)
    assert "pilot a is too near its end" in world.why(job)
    assert world.pilot("b").jobs == [job]


def test_requeue_on_exit_is_an_interruption_even_of_an_at_most_once_job(world):
    job, pilot = world.add(requeue_on_exit=(75,), at_most_once=True), world.pilot("a")
    pilot.fail(code=75)
    pilot.fail(code=74)
    assert (world.state(job), world.outcomes(job)) == ("Failed", ["interrupted", "failed"])


def test_a_job_that_requeues_at_once_is_slowed_and_in_the_end_failed(world):
    job, pilot = world.add(requeue_on_exit=(75,)), world.pilot("a")
    for _ in range(100):
        while not pilot.held:
            assert "rests" in world.why(job)
            world.tick(5)
        pilot.fail(code=75, seconds=0.01)
    assert world.state(job) == "Failed"
    assert world.reason(job).endswith("100 times in a row as soon as it started")


def test_the_exit_code_that_asks_for_a_reschedule_spends_one(world):
    job, pilot = world.add(requeue_on_exit=(222,), reschedule_exit=222, max_reschedules=1), world.pilot("a")
    pilot.fail(code=222)
    pilot.fail(code=222)
    assert world.reason(job).endswith("(gave up after 1 reschedule)")


@pytest.mark.parametrize("last_phase", [Phase.ACCEPTING, Phase.STOPPING])
def test_an_at_most_once_job_fails_with_its_pilot_even_if_no_start_was_heard(world, last_phase):
    job, pilot = world.add(at_most_once=True, retries=3), world.pilot("a")
    pilot.say(phase=last_phase)
    pilot.vanish()
    assert world.state(job) == "Failed"
    assert world.reason(job).endswith("it may have run, and is --at-most-once")


def test_an_at_most_once_job_that_never_launched_goes_again(world):
    job = world.add(at_most_once=True)
    world.pilot("a").fail_launch()
    assert world.outcomes(job) == ["launch_failed", None]


def test_a_pilot_killed_while_stopping_interrupts_its_jobs(world):
    job, pilot = world.add(max_reschedules=0), world.pilot("a")
    pilot.start()
    pilot.say(phase=Phase.STOPPING)
    pilot.vanish()
    assert (world.state(job), world.outcomes(job), pilot.row.state) == ("Waiting", ["interrupted"], "ended")


def test_retry_renews_the_allowance_and_may_resize(world):
    job, pilot = world.add(retries=1), world.pilot("a", 2)
    pilot.fail()
    pilot.fail()
    assert world.retry(job, cpus=2000) == 1
    pilot.fail()
    assert list(pilot.held) == [(job, 4, 0)]
    assert world.state(world.add()) == "Waiting"


def test_max_failures_starts_no_more_and_lets_the_running_finish(world):
    world.add(6, max_failures=2)
    other, pilot = world.add(), world.pilot("a", 2)
    pilot.fail(1)
    pilot.fail(2)
    world.run_out()
    assert world.states() == ["Failed", "Failed", "Done", "Killed", "Killed", "Killed", "Done"]
    assert world.reason(other - 1) == "batch 1 stopped after 2 failures (--max-failures)"
    world.retry()
    pilot.fail(1)
    world.run_out()
    assert world.counts() == {"Failed": 1, "Done": 6}


def test_a_deleted_lines_failure_does_not_stop_the_resumed_batch(world):
    pilot = world.pilot("a")
    world.run(stage(lines=["deleted", "kept"]), max_failures=1)
    world.run(stage(lines=["kept"]), max_failures=1)
    pilot.fail(1)
    assert pilot.jobs == [2]


def test_a_grant_says_whether_an_earlier_attempt_may_have_written_files(world):
    job, pilot, untried = world.add(retries=1), world.pilot("a"), []
    for outcome in (Outcome.RETURNED, Outcome.FAILED, Outcome.RETURNED, Outcome.SUCCEEDED):
        untried += [grant.untried for grant in pilot.held.values()]
        pilot.finish(job, outcome)
    assert untried == [True, True, False, False]
