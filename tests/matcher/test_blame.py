"""Blame needs evidence: quarantine, probes, back-off and suspects."""

import pytest

from matcher_rig import role
from pilotage.core.model.states import Outcome
from pilotage.core.results import Fault, Result

IMAGE = b"/image.sif"


def probes(pilot):
    return sum(orders.probe for orders in pilot.orders)


def test_a_failed_launch_is_tried_again_at_once_on_the_only_pilot(world):
    job, pilot = world.add(), world.pilot("a")
    pilot.fail_launch()
    assert list(pilot.held) == [(job, 2, 0)]


def test_a_failed_launch_waits_for_an_untried_pilot_even_a_busy_one(world):
    world.add(2)
    busy, failing = world.pilot("busy"), world.pilot("failing")
    failing.fail_launch()
    world.wait(60)
    assert (failing.jobs, world.state(2)) == ([], "Waiting")
    busy.finish()
    assert busy.jobs == [2]


def test_it_goes_back_when_the_untried_pilot_is_lost_or_too_small(world):
    world.add(2, cpus=2)
    busy, failing, _ = world.pilot("busy", 2), world.pilot("failing", 4), world.pilot("small", 1)
    failing.fail_launch()
    busy.vanish()
    assert failing.jobs == [1, 2]


def test_a_fault_of_the_pilots_own_quarantines_it_until_a_probe_succeeds(world):
    job, pilot = world.add(max_reschedules=0), world.pilot("a")
    pilot.fail_launch(reason="scratch is not writable", fault=Fault.PILOT)
    assert (pilot.row.state, pilot.row.reason) == ("quarantined", "scratch is not writable")
    world.reboot()
    world.wait(1)
    assert probes(pilot) == 1
    pilot.say(probe=Result(Outcome.LAUNCH_FAILED, "scratch is not writable"))
    assert (pilot.row.state, world.state(job)) == ("quarantined", "Waiting")
    pilot.say(probe=Result(Outcome.SUCCEEDED))
    assert (pilot.row.state, pilot.jobs) == ("active", [job])


def test_probes_grow_rarer_and_never_stop(world):
    world.add()
    pilot = world.pilot("a")
    pilot.fail_launch(fault=Fault.PILOT)
    world.wait(40)
    early = probes(pilot)
    world.wait(60)
    assert (early, probes(pilot)) == (6, 8)


def test_a_pilot_is_quarantined_when_three_of_its_failures_start_elsewhere(world):
    world.add(3)
    bad, good = world.pilot("bad", 3), world.pilot("good")
    bad.fail_launch(reason="no such folder")
    good.finish()
    good.finish()
    assert bad.row.state == "active"
    good.start()
    assert bad.row.state == "quarantined"
    assert bad.row.reason == "jobs that start elsewhere fail to launch here: no such folder"


def test_one_job_is_one_piece_of_evidence_however_often_it_starts(world):
    world.add(retries=5)
    first, second = world.pilot("first"), world.pilot("second")
    first.fail_launch()
    for _ in range(5):
        second.fail()
    assert first.row.state == "active"


def test_gangs_with_a_broken_role_quarantine_nobody(world):
    pilots = [world.pilot(name, 4) for name in "ab"]
    world.add(8, roles=[role("sound", 3), role("broken", after=("sound",))])
    while world.counts() != {"Failed": 8}:
        for pilot in pilots:
            for job in pilot.jobs:
                for member in range(3):
                    pilot.start(job, member)
                pilot.fail_launch(job, member=3)
                pilot.finish(job, Outcome.CANCELLED)
            assert pilot.row.state == "active"
        world.wait(0.1)


def test_no_job_fails_for_a_node_that_fails_every_launch(world):
    bad, good = world.pilot("bad", 4), world.pilot("good", 2)
    world.add(200)
    failures = 0
    while good.held:
        while bad.held:
            failures += len(bad.held)
            bad.fail_launch()
        good.finish()
    assert (world.counts(), bad.row.state) == ({"Done": 200}, "quarantined")
    assert failures <= 8


def test_a_streak_backs_a_pilot_off_that_batch_only_and_for_a_while(world):
    world.add(10)
    world.pilot("busy")
    failing = world.pilot("failing")
    for _ in range(3):
        failing.fail_launch()
    assert failing.jobs == []
    world.wait(1)
    failing.fail_launch()
    assert failing.jobs == []
    other = world.add()
    assert failing.jobs == [other]


def test_a_thousand_broken_jobs_fail_with_no_pause_and_no_quarantine(world):
    pilots = [world.pilot(name, 8) for name in "abc"]
    world.add(1000)
    healthy = world.add(20)
    while busy := [pilot for pilot in pilots if pilot.held]:
        for pilot in busy:
            for job in pilot.jobs:
                pilot.finish(job) if job >= healthy else pilot.fail_launch(job)
    assert world.counts() == {"Failed": 1000, "Done": 20}
    assert world.reason(1000) == "no such program (gave up after 3 reschedules)"
    assert [pilot.row.state for pilot in pilots] == ["active"] * 3


def test_a_broken_runtime_bars_only_container_jobs_until_a_trial_starts(world):
    pilot = world.pilot("a", 3, containers=True)
    world.add(2, image=IMAGE, max_reschedules=0)
    pilot.fail_launch(reason="no user namespaces", fault=Fault.RUNTIME)
    plain = world.add()
    assert (pilot.jobs, pilot.row.reason) == ([plain], "takes no container jobs: no user namespaces")
    world.wait(1)
    assert pilot.jobs == [1, plain]
    pilot.start(1)
    world.wait(1)
    assert (pilot.jobs, pilot.row.reason) == ([1, 2, plain], None)


def test_a_trial_that_fails_for_its_own_reasons_clears_the_runtime(world):
    pilot = world.pilot("a", containers=True)
    world.add(image=IMAGE)
    pilot.fail_launch(fault=Fault.RUNTIME)
    world.wait(1)
    pilot.fail_launch(reason="no such image")
    assert (pilot.jobs, pilot.row.reason) == ([1], None)


def test_a_sole_suspect_is_charged_for_its_lost_pilot(world):
    job = world.add(max_reschedules=1)
    world.pilot("a").vanish()
    world.pilot("b").vanish()
    assert (world.state(job), world.outcomes(job)) == ("Failed", ["lost", "lost"])


def test_a_job_that_kills_every_pilot_fails_and_its_neighbours_do_not(world):
    world.add(8, max_reschedules=0)
    killer = 5
    for number in range(8):
        pilot = world.pilot(f"p{number}", 8)
        while pilot.held and killer not in pilot.jobs:
            pilot.finish()
        if pilot.held:
            pilot.vanish()
    assert (world.counts(), world.state(killer)) == ({"Done": 7, "Failed": 1}, "Failed")


def test_repeated_suspects_are_placed_apart_but_share_with_other_jobs(world):
    world.add(2)
    world.pilot("a", 2).vanish()
    world.pilot("b", 2).vanish()
    innocent = world.add(max_reschedules=0)
    pilot = world.pilot("c", 4)
    assert pilot.jobs == [1, innocent]
    pilot.vanish()
    assert world.state(innocent) == "Waiting"


@pytest.mark.parametrize("options", [{}, {"roles": [role("rank", 2)]}], ids=["jobs", "gangs"])
def test_among_many_that_kill_their_pilots_no_innocent_job_fails(world, options):
    world.add(24, max_reschedules=1, **options)
    killers = set(range(2, 25, 3))
    for number in range(100):
        pilot = world.pilot(f"p{number}", 8)
        while pilot.held and killers.isdisjoint(pilot.jobs):
            pilot.finish()
        if not pilot.held:
            break
        pilot.vanish()
    assert world.states() == ["Failed" if job in killers else "Done" for job in range(1, 25)]


def test_a_suspect_on_its_last_chance_gets_a_pilot_to_itself_despite_a_stream(world):
    job = world.add(max_reschedules=1)
    doomed = world.pilot("a")
    world.add(50)
    pilot = world.pilot("b", 3)
    doomed.vanish()
    assert "waits to have one to itself" in world.why(job)
    for other in pilot.jobs:
        pilot.finish(other)
    assert pilot.jobs == [job]
    assert "pilot b is kept for job 1" in world.why(50)
    pilot.finish()
    assert len(pilot.jobs) == 3
