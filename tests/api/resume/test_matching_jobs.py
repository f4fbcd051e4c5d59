"""Which jobs a resume takes over, through the real submission and matcher."""

from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from matcher_rig import World, stage
from pilotage.core.model.spec import INDEX, Mpi, Work
from pilotage.core.protocol import requests
from pilotage.inputs.options.mpi import as_gangs
from pilotage.records import job_record
from pilotage.submit.resume.pairing.identity import identities
from pilotage.submit.resume.terms import ResumeMode, ResumeOptions
from pilotage.submit.submission import submit


@pytest.fixture
def world():
    world = World()
    with closing(world.connection):
        yield world


def ids_by_position(world):
    """Of the newest stage."""
    jobs = world.machine.jobs
    return [job for span in jobs.part(jobs.counters.part).part.ids for job in range(*span)]


def check_against_a_dictionary(versions):
    """Each version is a stage, with a key for each of its jobs. A key keeps its ID for ever."""
    world, model = World(), {}
    with closing(world.connection):
        for work, keys in versions:
            world.run(work)
            assert ids_by_position(world) == [model.setdefault(key, len(model) + 1) for key in keys]
            waiting = [job for job, state in enumerate(world.states(), 1) if state == "Waiting"]
            assert waiting == sorted(model[key] for key in keys)


def occurrences(lines):
    return [(line, Counter(lines[:place])[line]) for place, line in enumerate(lines)]


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=7), min_size=2, max_size=4))
def test_a_line_is_the_same_job_if_it_is_the_same_occurrence(versions):
    check_against_a_dictionary((stage(lines=lines), occurrences(lines)) for lines in versions)


def disjoint(triples):
    ranges, seen = [], set()
    for start, count, step in triples:
        if seen.isdisjoint(indices := range(start, start + count * step, step)):
            seen.update(indices)
            ranges.append((start, indices[-1] + 1, step))
    return tuple(ranges)


arrays = st.lists(st.tuples(st.integers(0, 15), st.integers(1, 7), st.integers(1, 3)), min_size=1, max_size=3)


@given(st.lists(arrays.map(disjoint), min_size=2, max_size=4))
def test_an_element_is_the_same_job_if_it_has_the_same_index(versions):
    check_against_a_dictionary(
        (replace(stage(1), indices=indices), [index for bounds in indices for index in range(*bounds)])
        for indices in versions
    )


def test_a_huge_array_is_extended_without_spelling_it_out(world):
    world.run(stage(10_000_000))
    again = world.run(stage(20_000_000))
    assert (str(again.ids), again.resumed) == ("1-20000000", 10_000_000)


def with_program(**changes):
    template = stage().template
    return replace(stage(), template=replace(template, program=replace(template.program, **changes)))


@pytest.mark.parametrize(
    "change",
    [
        {"line": (b"false",)},
        {"cwd": (b"/elsewhere",)},
        {"env": ((b"A", (INDEX,)), (b"A", (b"twice",)))},
        {"setup": b"module load gcc"},
        {"image": b"/image.sif"},
    ],
)
def test_the_command_and_its_setting_are_identity(change):
    assert identities([with_program(**change)]) != identities([stage()])


def test_resources_time_and_retries_are_not_and_unfinished_jobs_take_the_new_ones(world):
    world.run(stage(3))
    pilot = world.pilot("a", 2)
    pilot.finish(1)
    pilot.fail()
    again = world.run(stage(3, cpus=2, time=60, retries=1))
    assert (str(again.ids), again.kept, pilot.jobs) == ("1-3", 1, [2])
    pilot.fail()
    assert world.run_out() == [2, 3]


def test_stages_that_are_alike_keep_their_own_jobs(world):
    world.run(stage(2), stage(2))
    assert str(world.run(stage(3), stage(2)).ids) == "1-5"
    assert ids_by_position(world) == [3, 4]


def test_extending_an_array_reruns_what_follows_all_of_it_but_not_what_follows_each(world):
    world.pilot("a", 8)
    for size in (2, 3):
        world.run(stage(size, label="a"), stage(size, label="b", after_each=(0,)), stage(after=(1,)))
        ran = world.run_out()
    assert ran == [6, 7, 8]


def test_fresh_runs_everything_and_retires_what_was_left(world):
    world.run(stage(2))
    fresh = submit(world, Work("work", [stage(2)], "work"), ResumeOptions({}, choice=ResumeMode.FRESH))
    assert (str(fresh.ids), world.states()) == ("3-4", ["Killed", "Killed", "Waiting", "Waiting"])
    assert str(world.run(stage(2)).ids) == "3-4"


def test_a_bare_command_always_runs(world):
    assert [world.add(), world.add()] == [1, 2]


def test_a_resume_names_the_variables_that_changed(world):
    work = Work("work", [stage(2)], "work")
    world.pilot("a", 2)
    for value in (b"1", b"2"):
        environ = {b"SEED": value, b"SHLVL": value, b"SLURM_JOB_ID": value, b"HOME": b"/home"}
        submission = submit(world, work, ResumeOptions(environ, choice=ResumeMode.ASK))
        world.flush()
        world.run_out()
    assert submission.notes[-1] == "Changed, but mentioned by no command or script: $SEED."


def gang(ranks):
    return as_gangs([replace(stage(2), template=replace(stage(2).template, mpi=Mpi(ranks)))], None)[0]


def test_the_number_of_ranks_is_a_size_and_earlier_attempts_keep_theirs(world):
    world.run(gang(3))
    pilot = world.pilot("a", 3)
    pilot.finish(1)
    pilot.fail(2)
    pilot.vanish()
    again = world.run(gang(2))
    assert (str(again.ids), again.kept) == ("1-2", 1)
    done, waiting = records(world)
    assert (done.resources["cpus"], waiting.resources["cpus"]) == (3, 2)
    assert [member.role for member in waiting.attempts[0].members] == ["rank"] * 3 + ["launcher"]


def records(world):
    page = world.ask(requests.ListJobs(requests.Selector()))
    return [job_record(job, page) for job in page.jobs]


def test_a_retrys_size_outlasts_resumes_until_the_work_asks_for_another(world):
    world.run(stage(2, mem=100))
    pilot = world.pilot("a", 2, mem=1000)
    pilot.fail()
    world.retry(2, mem=400, time=60)
    for asked, sizes in [({"mem": 100}, [(100, None), (400, 60)])] * 2 + [
        ({"mem": 200}, [(200, None), (200, 60)])
    ]:
        pilot.fail()
        world.run(stage(2, **asked))
        assert [(job.resources["mem"], job.time) for job in records(world)] == sizes


def test_a_retrys_size_passes_to_the_job_that_replaces_a_stale_one(world):
    stages = stage(label="a"), stage(2, mem=100, after_any=(0,))
    world.run(*stages)
    pilot = world.pilot("a", 2, mem=1000)
    pilot.fail(1)
    pilot.finish(2)
    pilot.fail(3)
    world.retry(3, mem=400)
    pilot.finish(3)
    assert str(world.run(*stages).ids) == "1,4-5"
    assert [job.resources["mem"] for job in records(world)[3:]] == [100, 400]


def test_a_job_shows_the_limits_that_it_ran_under(world):
    world.run(stage(2, mem=100, time=60))
    pilot = world.pilot("a", 1, mem=1000)
    world.run(stage(2, mem=200, time=90))
    pilot.finish(1)
    assert [(job.resources["mem"], job.time) for job in records(world)] == [(100, 60), (200, 90)]


class Meddler:
    """A channel that lets something happen just before the first Publish."""

    def __init__(self, world, meddle):
        self.world, self.meddle = world, meddle

    def call(self, request, kind):
        if type(request).__name__ == "Publish" and self.meddle:
            meddle, self.meddle = self.meddle, None
            meddle(request)
        return self.world.call(request, kind)

    read = call


@pytest.mark.parametrize("event", ["the same work arrives", "the answer is lost", "the matcher restarts"])
def test_work_is_queued_once_whatever_happens_amid_its_submission(world, event):
    meddle = {
        "the same work arrives": lambda _: world.run(stage(lines=["a", "b"])),
        "the answer is lost": lambda request: world.call(request, object),
        "the matcher restarts": lambda _: world.restart(),
    }[event]
    work = Work("work", [stage(lines=["a", "b"])], "work")
    submission = submit(Meddler(world, meddle), work, ResumeOptions({}, choice=ResumeMode.ASK))
    assert (str(submission.ids), world.counts()) == ("1-2", {"Waiting": 2})
