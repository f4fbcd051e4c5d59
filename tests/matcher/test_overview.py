"""What `status`, `jobs` and `top` learn from the matcher: times, live use and the latest failures."""

import pytest
from msgspec import structs

from matcher_rig import World, role, stage
from pilotage.core.model.rows import Tally
from pilotage.core.model.states import State
from pilotage.core.protocol import requests
from pilotage.core.results import Usage
from pilotage.records import job_record, status_record
from pilotage.store.queries.progress import seconds_left


@pytest.fixture
def world():
    return World()


def batches(world, most=10):
    return status_record(world.ask(requests.GetStatus(most)), True).batches


def record(world, job):
    page = world.ask(requests.ListJobs(requests.Selector([(job, job + 1)])))
    return job_record(page.jobs[0], page)


def run_a_round(world, pilot, seconds):
    pilot.start()
    world.wait(seconds)
    pilot.finish(cpu_seconds=seconds / 2, max_rss_bytes=7)


def test_the_time_left_follows_the_rounds_that_are_still_to_run(world):
    world.add(7)
    pilot = world.pilot("a", 2)
    assert batches(world)[0].seconds_left is None
    run_a_round(world, pilot, 20)
    pilot.start()
    world.wait(5)
    [batch] = batches(world)
    assert (batch.seconds, batch.seconds_left, batch.unfinished) == (25, 15 + 2 * 20, 5)
    world.reboot()
    assert batches(world) == [batch]
    world.pilot("b", 3)
    assert batches(world)[0].seconds_left == 20


def test_held_jobs_are_no_part_of_the_time_left(world):
    world.add(7)
    pilot = world.pilot("a")
    run_a_round(world, pilot, 20)
    pilot.start()
    for job in (2, 5, 6, 7):  # The first of them runs on.
        world.hold(job)
    [batch], [view] = batches(world), world.ask(requests.ListBatches())
    assert (batch.seconds_left, batch.held, view.held) == (3 * 20, 3, 3)
    world.cancel(7)
    world.release(5)
    assert [(batch.seconds_left, batch.held) for batch in batches(world)] == [(4 * 20, 1)]


def test_the_elapsed_time_stops_with_the_last_job(world):
    world.add()
    run_a_round(world, world.pilot("a"), 3)
    world.wait(9)
    assert [(batch.seconds, batch.seconds_left) for batch in batches(world)] == [(3, None)]


def test_a_few_quick_failures_do_not_make_long_jobs_look_short():
    counts = {State.RUNNING: 10, State.WAITING: 10}
    assert seconds_left(Tally(measured=2, occupied_seconds=0.2), [3600.0] * 10, counts) == pytest.approx(
        3000, 0.01
    )


def test_there_is_no_estimate_once_the_last_job_is_overdue():
    assert seconds_left(Tally(measured=9, occupied_seconds=9), [60.0], {State.RUNNING: 1}) is None


def test_a_sample_of_the_running_jobs_stands_for_all():
    counts = {State.RUNNING: 100_000, State.WAITING: 250_000}
    assert seconds_left(Tally(measured=1, occupied_seconds=10), [4.0] * 2000, counts) == 6 + 3 * 10


def test_a_resumed_batch_is_listed_once_and_starts_from_the_earlier_times(world):
    world.run(stage(lines=["a", "b", "dropped"]))
    pilot = world.pilot("a")
    run_a_round(world, pilot, 20)
    world.run(stage(lines=["a", "b", "c"]))
    assert [(batch.batch, batch.seconds_left) for batch in batches(world)] == [(2, 40)]


def test_running_batches_come_before_waiting_ones_and_ended_ones_last(world):
    for priority in (0, 0, 5, 0, 0):
        world.add(2000, priority=priority)
    world.ask(requests.Cancel(requests.Selector(batch=1)))
    world.ask(requests.Cancel(requests.Selector(batch=4)))
    world.pilot("a")
    assert [batch.batch for batch in batches(world)] == [3, 2, 5, 4, 1]
    assert [batch.batch for batch in batches(world, 2)] == [3, 2]


def test_a_job_has_its_live_use_while_it_runs_and_its_totals_afterwards(world):
    job = world.add(time=60)
    pilot = world.pilot("a")
    pilot.start()
    world.wait(10)
    report = pilot.compose(
        usage=[(pilot.keys()[0], Usage(cpus=0.9, mem=5)), ((9, 9, 0), Usage(cpus=1, mem=1))]
    )
    world.machine.handle(report, world.now)
    assert world.machine.take_changes() is None
    found = record(world, job)
    assert (found.seconds, found.seconds_left, found.cpus_busy, found.mem_used) == (10, 50, 0.9, 5)
    pilot.finish(cpu_seconds=5, max_rss_bytes=7)
    world.wait(3)
    found = record(world, job)
    assert (found.seconds, found.seconds_left, found.cpus_busy, found.mem_used) == (10, None, 0.5, 7)


def test_a_gang_is_one_row_with_the_use_of_all_its_members(world):
    job = world.add(roles=[role("worker", 2)])
    pilots = [world.pilot(name) for name in "ab"]
    for pilot in pilots:
        pilot.start()
        pilot.say(usage=[(pilot.keys()[0], Usage(cpus=1, mem=10))])
    world.wait(4)
    found = record(world, job)
    assert (found.seconds, found.cpus_busy, found.mem_used) == (4, 2, 20)
    overview = world.ask(requests.GetOverview(5))
    assert [row.id for row in overview.running.jobs] == [job]
    assert [view.usage.mem for view in overview.pilots] == [10, 10]


def test_the_longest_running_jobs_are_shown(world):
    world.add(priority=-1, cpus=2)
    world.add(priority=1)
    world.pilot("a").start()
    world.wait(2)
    world.pilot("b", 2).start()
    assert [row.id for row in world.ask(requests.GetOverview(1)).running.jobs] == [2]


def test_the_latest_failures_go_by_time_outlast_a_restart_and_leave_with_a_retry(world):
    world.add(30)
    pilot = world.pilot("a", 30)
    for job in [*range(30, 3, -1), 1, 3, 2]:
        pilot.fail(job)
    world.reboot()
    assert world.ask(requests.GetOverview(3)).failure_order == [2, 3, 1]
    world.retry(*range(3, 29))
    assert world.ask(requests.GetOverview(9)).failure_order == [2, 1, 29, 30]


def test_a_waiting_job_is_named_only_while_nothing_runs(world):
    world.add(3)
    assert world.ask(requests.GetOverview(3)).first_waiting == 1
    world.pilot("a")
    assert world.ask(requests.GetOverview(3)).first_waiting is None


def test_a_held_job_is_named_if_no_other_waits(world):
    world.add(2)
    world.ask(requests.Hold(requests.Selector([(1, 2)])))
    assert world.ask(requests.GetOverview(3)).first_waiting == 2
    world.ask(requests.Hold(requests.Selector([(2, 3)])))
    assert world.ask(requests.GetOverview(3)).first_waiting == 1


def test_no_time_left_is_promised_without_a_matcher(world):
    world.add(3)
    run_a_round(world, world.pilot("a"), 5)
    answer = world.ask(requests.GetStatus(1))
    [live], [stale] = (status_record(answer, is_live).batches for is_live in (True, False))
    assert live.seconds_left == 10 and stale == structs.replace(live, seconds_left=None)
