"""after_each by parameters, a workflow job's own max_running, and --after-any."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from matcher_rig import World, stage
from pilotage.core.errors import InputError
from pilotage.core.model.counterparts import Counterparts
from pilotage.core.model.settings import Settings
from pilotage.core.model.spec import Work
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.python_values import workflow_work


def start(world, **jobs):
    work = workflow_work(
        {name: {"run": "true"} | job for name, job in jobs.items()}, job_options({}, Settings())
    )
    return world.run(*work.stages)


ROWS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("12")), min_size=1, max_size=6)


@given(ROWS, ROWS, st.booleans(), st.randoms(use_true_random=False))
def test_a_job_waits_for_exactly_the_jobs_with_its_parameters(first, second, is_divided, random):
    second = [row for row in second if row[0] in dict(first)] or first
    needs = [{"cpus": "{lane}"}, {"cpus": "{seed}"}] if is_divided else [{}, {}]
    world = World()
    with closing(world.connection):
        start(
            world,
            a={"table": [{"lane": n, "sample": sample} for sample, n in first], **needs[0]},
            b={
                "table": [{"sample": sample, "seed": n} for sample, n in second],
                "after_each": "a",
                **needs[1],
            },
        )
        pilot, outcomes = world.pilot("p", 100), {}

        def expected(sample):
            seen = {outcomes.get(job) for job, row in enumerate(first, 1) if row[0] == sample}
            return "Skipped" if False in seen else "Blocked" if None in seen else "Matched"

        for job in random.sample(range(1, len(first) + 1), len(first)):
            outcomes[job] = random.random() < 0.7
            pilot.finish(job) if outcomes[job] else pilot.fail(job)
            if random.random() < 0.2:
                world.reboot()
            assert world.states()[len(first) :] == [expected(sample) for sample, _ in second]
        if failed := [job for job in outcomes if not outcomes[job]]:
            world.retry(*failed)
        world.run_out()
        assert set(world.states()) == {"Done"}


def test_a_job_needs_its_counterparts_in_every_job_that_it_follows(world):
    start(
        world,
        fit={"param": {"sample": ["x", "y"]}, "array": "1-2"},
        prepare={"array": "1-2"},
        by_seed={"array": "2,1", "after_each": ["fit", "prepare"]},
    )
    pilot = world.pilot("p", 100)
    pilot.finish(1), pilot.finish(5)
    assert "waits for job 3 (fit), which is Matched." in world.why(8)
    pilot.finish(3), pilot.finish(2), pilot.finish(4)
    assert world.states()[6:] == ["Blocked", "Matched"]


def test_a_limit_may_cut_the_jobs_that_wait(world):
    jobs = {"a": {"param": {"n": [1, 2]}}, "b": {"param": {"n": [2, 1], "m": [1, 2]}, "after_each": "a"}}
    work = workflow_work(
        {name: job | {"run": "x"} for name, job in jobs.items()}, job_options({}, Settings())
    )
    world.run(*work.stages, limit=3)
    world.pilot("p", 1)
    assert world.run_out() == [1, 2, 3]


@pytest.mark.parametrize(
    "fault",
    [{"stages": (1,)}, {"groups": (0,)}, {"groups": (0, 1)}, {"places": [(1, 3)]}, {"source_groups": (0,)}],
)
def test_counterparts_that_could_not_be_followed_are_refused(world, fault):
    link = Counterparts((0,), ("n",), (0, 0), [(0, 2)], (0, 0))
    with pytest.raises(InputError, match="cannot be queued"):
        world.submit(Work("work", [stage(2), stage(2, counterparts=(replace(link, **fault),))]))
    world.run(stage(2), stage(2, counterparts=(link,)))


def test_a_jobs_own_limit_holds_over_its_sizes_a_restart_and_a_resume(world):
    limited = {"param": {"n": [1, 2], "cpus": [1, 2]}, "cpus": "{cpus}", "max_running": 2}
    start(world, a=limited, b={"array": "1-3"})
    pilot = world.pilot("p", 100)
    assert pilot.jobs == [1, 3, 5, 6, 7]
    assert "'a' already has 2 jobs running, the most that its max_running allows" in world.why(2)
    world.reboot()
    start(world, a=limited | {"max_running": 3}, b={"array": "1-3"})
    assert pilot.jobs == [1, 2, 3, 5, 6, 7]
    pilot.finish(3)
    assert pilot.jobs == [1, 2, 4, 5, 6, 7]


def test_after_any_waits_for_the_end_of_all_however_they_end(world):
    world.add(2)
    follower = world.add(after_any_ids=[(1, 3)])
    pilot = world.pilot("p", 4)
    pilot.fail(1)
    world.reboot()
    assert "waits for job 2" in world.why(follower)
    pilot.finish(2)
    assert pilot.jobs == [follower]
    with pytest.raises(InputError, match="--after-any names job 9, which does not exist"):
        world.add(after_any_ids=[(9, 10)])


@pytest.mark.parametrize("kind", ["after_ids", "after_any_ids"])
def test_resumed_jobs_do_not_wait_for_themselves(world, kind):
    world.add()
    world.run(stage(2, **{kind: [(1, 2)]}))
    world.run(stage(2, **{kind: [(1, 4)]}))
    world.pilot("p", 1)
    assert world.run_out() == [1, 2, 3]
