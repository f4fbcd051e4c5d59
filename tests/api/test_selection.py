"""Choosing jobs by name, parameter and outcome, and selections that are widely scattered."""

import pytest
from msgspec.structs import replace

from matcher_rig import World, role, stage
from pilotage import Client, InputError, control
from pilotage.connection import paging
from pilotage.core.model.ids import IdSet
from pilotage.core.model.settings import Settings
from pilotage.core.model.spec import ATTEMPT, JOB_ID
from pilotage.core.model.states import Outcome
from pilotage.core.protocol import requests
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.python_values import grid_work, workflow_work
from pilotage.selection import filtered
from pilotage.store.queries import search

GRID = {"n": [8, 18, "8.0"], "mode": ["fast", "a,b=c"]}


@pytest.fixture
def world(monkeypatch):
    """Each page of a search is as short as can be."""
    monkeypatch.setattr(search, "_PAGE_SECONDS", -1)
    world = World()
    yield world
    world.connection.close()


def submit_grid(world, grid=GRID, resume=False, **options):
    return world.submit(grid_work(grid, ["true"], job_options(options, Settings())), resume)


def chosen(world, jobs=None, **filters):
    return list(paging.selected_ids(world, filtered(world, jobs, filters)))


def named(count, *name):
    made = stage(count)
    return replace(made, template=replace(made.template, name=name))


@pytest.mark.parametrize(
    ("filters", "jobs"),
    [
        ({"where": "n=8"}, [1, 2]),
        ({"where": ["n=8", "mode=fast"]}, [1]),
        ({"where": ["n=8", "n=18", "mode=a,b=c"]}, [2, 4]),
        ({"where": {"n": [8, 18], "mode": "fast"}}, [1, 3]),
        ({"where": {"n": []}}, []),
        ({"where": "n="}, []),
        ({"where": "index=2"}, [2, 8]),
        ({"where": "index=2", "batch": 2}, [8]),
        ({"where": "n=8", "state": "Done"}, []),
        ({"name": "fit-8"}, [1, 2]),
        ({"name": "fit-*8"}, [1, 2, 3, 4]),
        ({"name": ["fit-[12]8", "fit-8.?"], "where": "mode=fast"}, [3, 5]),
        ({"name": "FIT*"}, []),
        ({"name": "*"}, [1, 2, 3, 4, 5, 6]),
        ({"name": []}, []),
        ({"outcome": []}, []),
    ],
)
def test_a_job_must_pass_every_filter_by_any_of_its_values(world, filters, jobs):
    submit_grid(world, name="fit-{n}")
    world.add(3)
    assert chosen(world, **filters) == jobs


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"where": "m=1"}, "no job here has the parameter 'm': theirs are n, mode, index"),
        ({"where": "n=8", "batch": 2}, "the parameter 'n': they have none"),
        ({"where": "n"}, "write NAME=VALUE"),
        ({"name": ""}, "name: the value is empty"),
        ({"outcome": "oom"}, "there is no outcome 'oom': they are succeeded, failed, timed_out, out_of_m"),
        ({"outcome": ""}, "there is no outcome ''"),
        ({"names": "x"}, "did you mean 'name'"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(world, filters, message):
    submit_grid(world)
    world.add()
    with pytest.raises(InputError, match=message):
        chosen(world, **filters)


def test_the_elements_of_a_workflow_go_by_their_names_and_by_their_key(world):
    jobs = {"align": {"run": "true", "array": "1-12"}, "aligned": "true"}
    world.submit(workflow_work(jobs, job_options({}, Settings())))
    assert chosen(world, name="align") == chosen(world, name="align[*]") == [*range(1, 13)]
    assert chosen(world, name="align[1]") == [1]
    assert chosen(world, name="align*") == [*range(1, 14)]


def test_a_name_is_the_one_that_is_shown_even_in_no_encoding(world):
    world.run(named(2, b"\xff", JOB_ID, b".", ATTEMPT))
    world.pilot("a").fail(1)
    world.retry(1)
    world.run_out()
    assert chosen(world, name="\udcff1.2") == [1]
    assert chosen(world, name="?[12].1") == [2]


def test_only_the_last_attempt_gives_the_outcome_and_for_a_gang_its_verdict(world):
    world.add(2, retries=1)
    pilot = world.pilot("a", 2)
    pilot.finish(outcome=Outcome.TIMED_OUT)
    pilot.finish(1, Outcome.TIMED_OUT)
    pilot.finish(2)
    gang = world.add(roles=[role("w", 2)])
    pilot.start()
    pilot.fail(gang, member=1)
    pilot.finish(gang, Outcome.CANCELLED)
    world.add(cpus=3)
    assert chosen(world, outcome="timed_out") == [1]
    assert chosen(world, outcome="Timed-Out,failed") == [1, gang]
    assert chosen(world, outcome="cancelled") == []


def test_rows_are_found_across_chunks_and_after_a_resume_has_moved_them(world):
    submit_grid(world, {"n": range(9000), "mode": "ab"}, resume=True)
    submit_grid(world, {"n": [-1, *range(8999, 0, -1)], "mode": "ab"}, resume=True)
    assert chosen(world, where={"n": [-1, 0, 1, 8191, 8192, 8999]}) == [1, 2, 8192, 8193, 9000, 9001]


def test_a_replaced_job_is_found_only_if_it_is_named(world):
    first = named(None, b"x")
    world.run(first)
    world.pilot("a").finish()
    part = requests.NewPart(first.template, b"", reuse=[(1, 1)])
    environment = world.machine.jobs.batch(1).environment
    world.ask(requests.Publish("again", "work", environment, [part], again=[(1, 2)]))
    assert chosen(world, name="x") == [2]
    assert chosen(world, "1-2", name="x") == [1, 2]


def test_a_scattered_selection_travels_in_pieces_and_may_begin_with_forgotten_jobs(world):
    world.add(5000)
    world.cancel()
    world.ask(requests.Forget(1))
    world.add(5000)
    sizes, read = [], world.read
    world.read = lambda query, kind: sizes.append(len(query.selector.ids)) or read(query, kind)
    odd = filtered(world, "1-9999:2", {})
    assert list(paging.selected_ids(world, odd)) == [*range(5001, 10_000, 2)]
    assert [job.id for page in paging.job_pages(world, odd) for job in page.jobs] == [*range(5001, 10_000, 2)]
    assert max(sizes) == paging.SPANS_IN_A_QUERY
    with pytest.raises(InputError, match="there is no job 1,3,5"):
        chosen(world, "1-4999:2")


def test_scattered_jobs_are_changed_and_awaited(here, monkeypatch):
    monkeypatch.setattr(control, "_SPANS_IN_A_CHANGE", 1000)
    with Client(here.folder / ".pilotage") as client, client.channel.session(create=True):
        client.submit_grid({"n": range(2100), "mode": ["fast", "exact"]}, ["true"])
        fast = client.select(where={"mode": "fast"})
        assert fast == IdSet.of(range(1, 4200, 2))
        assert client.cancel(fast.head(2099)) == 2099
        with pytest.raises(TimeoutError, match="1 job still"):
            client.wait(fast, timeout=0.01)
        assert client.cancel(fast) == 1
        assert client.wait(fast).counts["Killed"] == 2100
        assert sorted(job.id for job in client.as_completed(fast)) == list(fast)


def test_the_commands_take_the_filters_in_place_of_ids(pilotage):
    pilotage("run", "--param", "n=1,2,3", "--name", "t{n}", "--", "expr", "{n}", "-", "2", exit_code=1)
    assert pilotage("logs", "--where", "n=1", "--where", "n=3").stdout == "-1\n1\n"
    assert "Queued 1 job again" in pilotage("retry", "--outcome", "failed").stdout
    assert "Cancelled 0 jobs" in pilotage("cancel", "--name", "other*").stdout
    assert "Cancelled 1 job" in pilotage("cancel", "--name", "t*").stdout


def test_a_parameter_is_named_as_its_placeholder_is(world):
    submit_grid(world, {"Sample ID": ["a", "b", "c"]})
    assert chosen(world, where=["sample_id=a", "Sample ID=c"]) == [1, 3]
    submit_grid(world, {"sample-id": ["a"]})
    with pytest.raises(InputError, match="theirs are Sample ID, index, sample-id"):
        chosen(world, where="sample_id=a")
