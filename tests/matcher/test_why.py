"""`pilotage why` in every state."""

import pytest

from matcher_rig import role, stage
from pilotage.core.protocol.requests import Drain
from pilotage.core.results import Fault


@pytest.mark.parametrize(
    ("need", "answer"),
    [
        ({"cpus": 8}, "it needs 8 CPUs, and the most that a pilot has is 4 CPUs"),
        ({"mem": 2**31}, "it needs 2G of memory, and the most that a pilot has is 1G of memory"),
        ({"gpus": 1}, "it needs 1 GPU, and no pilot has any"),
        ({"licence": 1}, "it needs 1 of resource licence, and no pilot has any"),
        ({"tags": ("fast",)}, "it needs the tag fast, and no pilot has it"),
        ({"image": b"/image.sif"}, "it needs a container runtime, and no pilot has apptainer"),
        ({"cpus": 4, "mem": 2**30}, "no one pilot has all that it needs: 4 CPUs, 1G of memory"),
        ({"cpus": 4, "time": 7200}, "and those that fit it have at most 10m"),
        ({"roles": [role("rank", 5)], "time": 7200}, "cannot do without some that have at most 1h"),
        ({"roles": [role("rank", 9)], "time": 7200}, "its 9 members need 9 CPUs at once, and cannot be"),
        (
            {"roles": [role("rank", 3, per_pilot=1)]},
            "at once, 1 to a pilot, and cannot be laid out on 2 pilots",
        ),
    ],
)
def test_it_names_what_no_pilot_has(world, need, answer):
    world.pilot("wide", 4, walltime=600), world.pilot("deep", 1, mem=2**30, walltime=3600)
    why = world.why(world.add(**need))
    assert why.startswith("Job 1 is Waiting: ")
    assert answer in why


def test_with_no_pilot_it_says_how_to_start_one_and_what_became_of_the_last(world):
    job = world.add()
    world.pilot("a").vanish()
    assert world.why(job) == (
        "Job 1 is Waiting: no pilot is connected. Start one with `pilotage pilot` (in an allocation, "
        "`pilotage pilot --every-node`). Its last attempt: pilot a was lost: not heard from for 30s."
    )


def test_it_gives_the_place_in_the_queue(world):
    world.pilot("a"), world.add(3)
    assert world.why(2) == "Job 2 is Waiting: every pilot that fits it is busy, and it is next."
    world.add(2, priority=1)
    assert world.why(3).endswith("it has 3 jobs ahead of it.")


def test_it_names_the_pilots_that_fit_and_are_set_aside(world):
    world.add(cpus=2)
    world.pilot("a", 2).fail_launch(reason="cannot fork", fault=Fault.PILOT)
    world.add(2, cpus=2)
    world.pilot("b", 2).say(reason="the disk is full")
    world.pilot("c", 2), world.pilot("small")
    world.ask(Drain("c")), world.ask(Drain("small"))
    assert world.why(3) == (
        "Job 3 is Waiting: no pilot that fits it can take it now: pilot a is quarantined (cannot fork); "
        "pilot b is held up: the disk is full; pilot c is draining."
    )


def test_it_names_a_broken_container_runtime(world):
    job = world.add(image=b"/image.sif")
    world.pilot("a", containers=True).fail_launch(reason="no user namespaces", fault=Fault.RUNTIME)
    assert "pilot a takes no container jobs: no user namespaces" in world.why(job)


def test_it_says_why_an_idle_pilot_is_passed_over(world):
    world.add(9), world.pilot("busy")
    world.pilot("idle", 3).fail_launch(reason="no such folder")
    assert "it failed to launch, and waits for room on another pilot (busy)" in world.why(2)
    assert "keep failing to launch on pilot idle (no such folder)" in world.why(9)


def test_it_shows_a_reservation_from_both_sides(world):
    world.pilot("a", 2), world.add()
    wide, narrow = world.add(cpus=2), world.add()
    assert "it is next, with a reservation on a," in world.why(wide)
    assert f"what is free on pilot a is reserved for job {wide}" in world.why(narrow)


def test_it_names_max_running(world):
    world.pilot("a", 2), world.add(2, max_running=1)
    assert world.why(2).endswith("already has 1 job running, the most that --max-running allows.")


def test_it_follows_a_job_on_its_pilot(world):
    job, pilot = world.add(time=600), world.pilot("a")
    assert world.why(job).startswith("Job 1 is Matched on pilot a")
    assert world.why(job).endswith("It is being launched, and is rescheduled if that takes over 2m.")
    pilot.start()
    assert world.why(job).endswith("Its time limit is 10m; `pilotage logs 1 --follow` shows its output.")
    pilot.is_silent = True
    world.wait(10)
    assert world.why(job).endswith("Pilot a has been silent for 10s, and is given up in 20s.")
    world.cancel(job), world.retry(job)
    assert "it starts once its cancelled attempt is confirmed gone" in world.why(job)


def test_it_follows_a_gang(world):
    pilot = world.pilot("a", 3)
    job = world.add(roles=[role("db"), role("worker"), role("boss", after=("db", "worker"), leader=True)])
    pilot.start(member=0)
    assert world.why(job).endswith("Its role boss starts when every member of worker is running and ready.")
    pilot.fail(member=0)
    assert world.why(job).endswith("The gang has ended, and waits for 2 members to be stopped.")


def test_it_names_the_job_waited_for_and_the_root_cause(world):
    world.run(stage(3, label="first"), stage(after=(0,)), stage(after=(1,)))
    assert "Job 4 is Blocked: it waits for job 1 (first), which is Waiting, and for 2 others" in world.why(4)
    world.pilot("a").fail()
    assert world.why(5).startswith("Job 5 is Skipped: it depends on job 1 (first), which is Failed.")


def test_it_says_what_can_be_done_about_a_finished_job(world):
    world.run(stage(lines=["done", "failed", "killed", "deleted"]))
    world.run(stage(lines=["done", "failed", "killed"]))
    pilot = world.pilot("a", 2)
    world.cancel(3), pilot.finish(1), pilot.fail(2)
    assert list(map(world.why, (1, 2, 3, 4))) == [
        "Job 1 is Done. `pilotage logs 1` shows its output.",
        (
            "Job 2 is Failed: exit code 1. `pilotage logs 2 --stderr` shows what it said; "
            "`pilotage retry 2` queues it again."
        ),
        "Job 3 is Killed: it was cancelled. `pilotage retry 3` queues it again.",
        (
            "Job 4 is Killed: its line was edited or deleted. "
            "The work no longer has this job, so it will not run again."
        ),
    ]
