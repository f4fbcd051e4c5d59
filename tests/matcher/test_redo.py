"""`retry --done`."""

import pytest

from matcher_rig import stage
from pilotage.core.errors import InputError
from pilotage.core.model.states import Outcome
from pilotage.core.protocol import requests


def test_only_the_descendants_run_again_in_order_and_in_any_batch(world):
    world.run(stage(2), stage(2, after_each=(0,)), stage(after_any=(1,)))
    world.add(after_ids=[(5, 6)])
    world.pilot("a", 9)
    world.run_out()
    assert (world.retry(1), world.retry(1, done=True)) == (0, 4)
    world.reboot()
    assert world.states() == ["Matched", "Done", "Blocked", "Done", "Blocked", "Blocked"]
    assert world.run_out() == [1, 3, 5, 6]


def test_descendants_that_run_wait_or_failed_all_wait_for_the_new_result(world):
    world.run(stage(), stage(4, after=(0,)))
    pilot = world.pilot("a")
    pilot.finish(1)
    pilot.fail(2)
    world.hold(5)
    world.retry(1, done=True)
    assert (world.states()[1:], pilot.cancels) == (["Blocked"] * 4, {(3, 1, 0)})
    world.release(5)
    pilot.finish(3)
    assert world.run_out() == [1, 2, 3, 4, 5]
    assert world.outcomes(3) == [Outcome.CANCELLED, Outcome.SUCCEEDED]


def test_kept_jobs_run_as_the_work_now_stands_with_the_sizes_that_they_were_given(world):
    world.run(stage(), stage(after=(0,)))
    world.modify(1, priority=4)
    pilot = world.pilot("a")
    world.run_out()
    world.run(stage(retries=1), stage(after=(0,)))
    assert world.retry(1, done=True) == 2
    pilot.fail(1)
    assert world.run_out() == [1, 2]
    parts = [world.machine.jobs.part_of(job).part for job in (1, 2)]
    assert [(part.batch, part.template.needs.priority) for part in parts] == [(2, 4), (2, 0)]


def test_a_deleted_line_is_not_redone(world):
    world.run(stage(lines=["a", "b"]))
    world.pilot("a")
    world.run_out()
    world.run(stage(lines=["b"]))
    assert (world.retry(done=True), world.run_out()) == (1, [2])
    assert "no longer has this job" in world.why(1)


def test_an_at_most_once_descendant_must_be_named(world):
    world.run(stage(), stage(after=(0,), at_most_once=True))
    world.pilot("a")
    world.run_out()
    with pytest.raises(InputError, match="job 2 comes after these jobs, and is --at-most-once"):
        world.retry(1, done=True)
    assert (world.retry(1, 2, done=True), world.run_out()) == (2, [1, 2])


def test_a_descendant_that_could_not_wait_again_is_named(world):
    world.add(), world.add(), world.add(after_ids=[(1, 3)])
    world.pilot("a")
    world.run_out()
    world.ask(requests.Forget(1))
    with pytest.raises(InputError, match=r"job 3 .* forgotten"):
        world.retry(2, done=True)
    assert world.retry(3, done=True) == 1


@pytest.mark.parametrize("kind", ["after_ids", "after_any_ids"])
def test_a_job_that_names_a_descendant_is_redone_after_a_resume_too(world, kind):
    world.run(stage(), stage(after=(0,)))
    world.add(**{kind: [(2, 3)]})
    world.pilot("a")
    world.run_out()
    world.run(stage(), stage(after=(0,)))
    assert (world.retry(1, done=True), world.run_out()) == (3, [1, 2, 3])
