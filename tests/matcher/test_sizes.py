"""Sizes that correct themselves: what follows when a job outgrows its share, and what its batch learns."""

import pytest
from msgspec.structs import replace

from fleet_rig import FleetWorld
from matcher_rig import resources, role, stage
from pilotage.core.model.fleets import NodeShape
from pilotage.core.model.states import Outcome
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import requests
from pilotage.core.protocol.messages import Phase
from pilotage.records import job_record

M, G, HOUR = 2**20, 2**30, 3600.0
RANGE = {"mem": 2 * G, "max_mem": 32 * G}


def description(pilot, job):
    key = pilot.keys(job)[0]
    return next(
        orders.parts[grant.part] for orders in pilot.orders for grant in orders.grants if grant.key == key
    )


def mem_of(pilot, job):
    return description(pilot, job).template.needs.resources.mem


def time_of(pilot, job):
    return description(pilot, job).template.needs.time


def evict(pilot, job, used, **fields):
    pilot.finish(job, Outcome.INTERRUPTED, evicted=True, mem_used=used, reason="no room", **fields)


def run_out_of_memory(pilot, job, used):
    pilot.finish(job, Outcome.OUT_OF_MEMORY, mem_used=used, reason="too much")


def run_until_its_end(world, pilot):
    pilot.start()
    world.now = pilot.ends_at
    pilot.phase = Phase.STOPPING
    pilot.finish(None, Outcome.INTERRUPTED, reason="its pilot stopped")
    pilot.say(phase=Phase.GONE)
    pilot.is_silent = True


def record(world, job):
    page = world.ask(requests.ListJobs(requests.Selector([(job, job + 1)])))
    return job_record(page.jobs[0], page)


def test_a_job_that_outgrew_its_share_runs_again_with_more_and_spends_no_retry(world):
    pilot, job = world.pilot("a", mem=64 * G), world.add(retries=1, **RANGE)
    shares = [mem_of(pilot, job)]
    for _ in range(4):
        evict(pilot, job, shares[-1] + M)
        shares.append(mem_of(pilot, job))
    assert [share / G for share in shares] == [2, 3, 7, 16, 32]
    pilot.fail(job)
    pilot.finish(job)
    assert world.outcomes(job) == [*["out_of_memory"] * 4, "failed", "succeeded"]
    shown = record(world, job)
    assert (shown.resources["mem"], shown.max_mem) == (32 * G, 32 * G)
    assert [attempt.mem for attempt in shown.attempts] == [None, *shares[1:], 32 * G]


def test_at_its_ceiling_it_fails_as_any_job_does_and_a_retry_starts_there(world):
    pilot, job = world.pilot("a", mem=64 * G), world.add(retries=1, **RANGE)
    run_out_of_memory(pilot, job, 33 * G)
    assert mem_of(pilot, job) == 32 * G
    run_out_of_memory(pilot, job, 33 * G)
    assert (world.state(job), world.reason(job)) == ("Failed", "too much")


def test_a_fixed_size_stays(world):
    pilot, job = world.pilot("a", mem=64 * G), world.add(2, mem=2 * G)
    run_out_of_memory(pilot, job, 3 * G)
    assert (world.state(job), mem_of(pilot, job + 1)) == ("Failed", 2 * G)


def test_a_pilot_that_knows_no_ceilings_gets_the_job_again_with_more(world):
    pilot = world.pilot("a", mem=64 * G, is_old=True)
    job = world.add(time=HOUR, max_time=2 * HOUR, **RANGE)
    pilot.finish(job, Outcome.OUT_OF_MEMORY, max_rss_bytes=2 * G + M)
    pilot.finish(job, Outcome.TIMED_OUT, seconds=HOUR)
    assert (mem_of(pilot, job), time_of(pilot, job)) == (3 * G, 2 * HOUR)
    pilot.finish(job, Outcome.TIMED_OUT, seconds=2 * HOUR)
    assert world.state(job) == "Failed"


def test_a_time_out_at_the_ceiling_spends_a_retry_whatever_the_nodes_clock_says(world):
    pilot, job = world.pilot("a"), world.add(time=HOUR, max_time=8 * HOUR)
    pilot.finish(job, Outcome.TIMED_OUT, seconds=HOUR)
    assert world.state(job) == "Failed"


def test_jobs_with_no_mem_reserve_none_until_one_goes_back_and_never_get_a_limit(world):
    pilot = world.pilot("a", 4, mem=300 * M)
    world.add(9)
    pilot.finish(1, mem_used=200 * M)
    assert (pilot.jobs, mem_of(pilot, 5)) == ([2, 3, 4, 5], 0)
    pilot.say(grown=[(key, 75 * M) for key in pilot.held])
    for job in (5, 4, 3):
        evict(pilot, job, 200 * M)
    assert pilot.jobs == [2]
    assert "Going by its last attempt, it is to get 256M of memory" in world.why(3)
    assert "Going by earlier jobs of its batch, it is to get 224M of memory" in world.why(9)
    pilot.finish(2, mem_used=200 * M)
    assert pilot.jobs == [3]
    assert description(pilot, 3).template.mem_limit(None, 256 * M) == 0
    assert world.run_out() == [3, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("sizes", [{}, RANGE])
def test_an_at_most_once_job_fails_instead(world, sizes):
    pilot, job = world.pilot("a", mem=64 * G), world.add(at_most_once=True, retries=2, **sizes)
    evict(pilot, job, 3 * G)
    assert (world.state(job), world.outcomes(job)) == ("Failed", ["out_of_memory"])
    assert "--at-most-once" in world.reason(job)


@pytest.mark.parametrize("sizes", [{}, RANGE])
def test_a_job_too_big_for_any_pilot_fails(world, sizes):
    small, job = world.pilot("small", mem=4 * G), world.add(**sizes)
    large = world.pilot("large", mem=9 * G)
    run_out_of_memory(small, job, 4 * G - 99 * M)
    run_out_of_memory(large, job, 9 * G - 99 * M)
    assert (world.state(job), world.outcomes(job)) == ("Failed", ["out_of_memory"] * 2)
    assert world.reason(job) == "it needs more memory than any pilot has (9G)"


def test_a_job_that_keeps_being_sent_back_ends(world):
    pilot, job = world.pilot("a", mem=G), world.add()
    for _ in range(40):
        if pilot.held:
            evict(pilot, job, M)
    assert world.state(job) == "Failed"


def test_a_share_is_cut_down_when_the_pilot_that_had_it_leaves(world):
    small, job = world.pilot("small", mem=5 * G + M), world.add(**RANGE)
    large = world.pilot("large", mem=64 * G)
    world.add(mem=64 * G)
    evict(small, job, 5 * G)
    assert not small.held
    large.vanish()
    assert mem_of(small, job) == 5 * G + M


def test_a_fleet_is_asked_for_a_node_that_is_large_enough():
    world = FleetWorld()
    small, job = world.pilot("small", mem=4 * G), world.add(**RANGE)
    world.add_fleet(estimate=NodeShape(resources(4, mem=64 * G)))
    run_out_of_memory(small, job, 4 * G)
    world.wait(5)
    assert (world.state(job), small.held, len(world.slurm.queue())) == ("Waiting", {}, 1)


def test_a_run_fails_no_job_for_its_size_until_all_its_pilots_have_come(world):
    pilot, job = world.pilot("a", mem=4 * G), world.add(**RANGE)
    attach = requests.Attach("run", ProcessIdentity("host", 1), is_run=True, scope=[(1, 2)], expected=2)
    world.machine.handle(attach, world.now)
    run_out_of_memory(pilot, job, 4 * G)
    assert (world.state(job), pilot.held) == ("Waiting", {})
    world.machine.handle(replace(attach, settled=True, expected=1), world.now)
    world.wait(2)
    run_out_of_memory(pilot, job, 4 * G)
    assert world.state(job) == "Failed"


def test_memory_that_a_job_took_in_place_is_not_granted_again(world):
    pilot, job = world.pilot("a", 4, mem=8 * G), world.add(**RANGE)
    pilot.start(job)
    pilot.say(grown=[(pilot.keys(job)[0], 7 * G)])
    other = world.add(mem=2 * G)
    assert pilot.jobs == [job]
    assert "It has grown to 7G of memory" in world.why(job)
    pilot.finish(job)
    assert pilot.jobs == [other]
    assert world.machine.pilots.live["a"].space.free.mem == 6 * G


def test_later_jobs_start_from_what_earlier_ones_used_also_after_a_restart(world):
    pilot = world.pilot("a", mem=64 * G)
    world.add(4, time=HOUR, max_time=8 * HOUR, **RANGE)
    pilot.finish(1, mem_used=9 * G, seconds=2 * HOUR)
    assert (mem_of(pilot, 2), time_of(pilot, 2)) == (10 * G, 8192)
    world.reboot()
    assert world.machine.pilots.live["a"].space.free.mem == 54 * G
    pilot.finish(2, mem_used=9 * G, seconds=2 * HOUR)
    assert mem_of(pilot, 3) == 10 * G


def test_a_range_of_time_reserves_no_memory(world):
    pilot = world.pilot("a", mem=64 * G)
    world.add(2, time=HOUR, max_time=8 * HOUR)
    pilot.finish(1, mem_used=9 * G)
    assert (mem_of(pilot, 2), time_of(pilot, 2)) == (0, HOUR)


def test_one_outlier_does_not_keep_the_others_waiting(world):
    pilot = world.pilot("a", 8, mem=32 * G)
    world.add(30, **RANGE)
    pilot.finish(1, mem_used=30 * G)
    pilot.finish(2, mem_used=2 * G)
    assert len(pilot.jobs) == 8


@pytest.mark.parametrize(("at_most_once", "share"), [(False, 1280 * M), (True, 8 * G)])
def test_a_guess_that_is_too_high_comes_down_after_ten_jobs(world, at_most_once, share):
    pilot = world.pilot("a", mem=64 * G)
    world.add(11, mem=8 * G, max_mem=32 * G, at_most_once=at_most_once)
    for job in range(1, 11):
        assert mem_of(pilot, job) == 8 * G
        pilot.finish(job, mem_used=G)
    assert max(mem_of(pilot, 11), description(pilot, 11).first_guess) == 8 * G
    assert mem_of(pilot, 11) == share


def test_each_step_learns_by_itself_and_other_batches_learn_nothing(world):
    pilot = world.pilot("a", mem=64 * G)
    world.run(stage(2, label="align", **RANGE), stage(2, label="count", line="wc", **RANGE))
    world.add(2, **RANGE)
    shares = []
    for job, used in enumerate([12, 12, 3, 3, 1, 1], 1):
        shares.append(mem_of(pilot, job) // G)
        pilot.finish(job, mem_used=used * G)
    assert shares == [2, 12, 2, 3, 2, 2]


def test_a_resume_keeps_what_was_learnt_within_the_new_range(world):
    pilot = world.pilot("a", mem=64 * G)
    world.run(stage(3, **RANGE))
    pilot.finish(1, mem_used=12 * G)
    world.run(stage(3, mem=2 * G, max_mem=10 * G))
    pilot.finish(2, mem_used=12 * G)
    assert mem_of(pilot, 3) == 10 * G


def test_many_sizes_make_few_buckets(world):
    pilot = world.pilot("a", 200, mem=400 * G)
    world.add(200, **RANGE)
    pilot.phase = Phase.DRAINING
    for job in range(1, 201):
        evict(pilot, job, 2 * G + job * 90 * M)
    assert len(world.machine.queue.buckets) <= 14


def test_a_gang_runs_again_with_more_for_the_roles_that_may_grow(world):
    pilot = world.pilot("a", 4, mem=16 * G)
    ranks = replace(role("rank", 2), resources=resources(mem=2 * G), max_mem=32 * G)
    job = world.add(roles=[ranks, replace(role("server"), resources=resources(mem=G))])
    for used in (7 * G, 8 * G):
        shares = [each.resources.mem for each in description(pilot, job).template.roles]
        pilot.start(job)
        evict(pilot, job, used, member=1)
        world.reboot()
        pilot.finish(job, Outcome.CANCELLED)
    assert shares == [7.5 * G, G]
    assert world.state(job) == "Failed"
    assert "more memory than any pilot has for each of its members (7.5G)" in world.reason(job)


def test_a_gang_with_one_large_member_gets_a_whole_pilot_before_it_is_too_big(world):
    pilot, job = world.pilot("a", 4, mem=16 * G), world.add(roles=[role("rank", 4)])
    pilot.start(job)
    evict(pilot, job, 10 * G, member=0)
    pilot.finish(job, Outcome.CANCELLED)
    assert [each.resources.mem for each in description(pilot, job).template.roles] == [4 * G]


def test_a_job_that_outlasted_its_guess_and_its_pilot_waits_for_a_longer_one(world):
    short, job = world.pilot("short", walltime=2 * HOUR), world.add(time=HOUR, max_time=8 * HOUR)
    long = world.pilot("long", walltime=24 * HOUR)
    busy = world.add()
    run_until_its_end(world, short)
    assert not world.pilot("brief", walltime=2 * HOUR).held
    long.finish(busy)
    assert time_of(long, job) == 16384


def test_a_job_too_long_for_any_pilot_gets_a_whole_one_and_then_fails(world):
    job = world.add(time=HOUR, max_time=8 * HOUR)
    run_until_its_end(world, world.pilot("a", walltime=4 * HOUR))
    world.wait(2)
    second = world.pilot("b", walltime=4 * HOUR)
    world.wait(1)
    assert time_of(second, job) == 3.6 * HOUR
    run_until_its_end(world, second)
    assert (world.state(job), world.outcomes(job)) == ("Failed", ["interrupted", "timed_out"])
