"""What every `Scheduler` must do, whether it is real or a stand-in.

To check one, subclass SchedulerContract in a test module, with a fixture `site` that has:

- `scheduler()`: a new Scheduler for the same queue, such as a restarted matcher would make;
- `fleet(seconds)`: a new FleetSpec whose script runs for that long;
- `refused_fleet()`: a FleetSpec for which no allocation can be submitted;
- `wait_until(condition)`: lets time pass until the condition holds, or fails.
"""

from contextlib import suppress

import pytest

from pilotage.backends.interface import BackendError, BackendRefusal, ListedState

_LONG = 600


def states(scheduler, *fleets):
    return {each.id: each.state for each in scheduler.list_allocations(fleets)}


def running_allocation(site, scheduler, fleet):
    allocation = scheduler.submit(fleet, 1)
    site.wait_until(lambda: states(scheduler, fleet)[allocation] is ListedState.RUNNING)
    return allocation


class SchedulerContract:
    def test_trying_a_fleet_out_queues_nothing(self, site):
        scheduler, fleet = site.scheduler(), site.fleet(_LONG)
        node = scheduler.try_out(fleet)
        assert node.cpus > 0 and node.mem > 0
        assert states(scheduler, fleet) == {}

    def test_an_allocation_is_listed_at_once_and_ends_with_its_script(self, site):
        scheduler, fleet = site.scheduler(), site.fleet(0)
        allocation = scheduler.submit(fleet, 1)
        [listed] = scheduler.list_allocations([fleet])
        assert (listed.id, listed.name, listed.nodes) == (allocation, fleet.job_name, 1)
        site.wait_until(lambda: scheduler.has_stopped(fleet, allocation, 1))
        assert states(scheduler, fleet) == {allocation: ListedState.ENDED}

    def test_a_cancel_ends_the_named_allocation_and_no_other(self, site):
        scheduler, fleet = site.scheduler(), site.fleet(_LONG)
        cancelled, kept = (running_allocation(site, scheduler, fleet) for _ in range(2))
        assert not scheduler.has_stopped(fleet, cancelled, 1)
        scheduler.cancel(fleet, [cancelled])
        site.wait_until(lambda: scheduler.has_stopped(fleet, cancelled, 1))
        assert states(scheduler, fleet) == {cancelled: ListedState.ENDED, kept: ListedState.RUNNING}

    def test_a_fleet_neither_lists_nor_cancels_the_allocations_of_another(self, site):
        scheduler, fleet, other = site.scheduler(), site.fleet(_LONG), site.fleet(_LONG)
        own, foreign = (running_allocation(site, scheduler, each) for each in (fleet, other))
        assert states(scheduler, fleet) == {own: ListedState.RUNNING}
        with suppress(BackendError):
            scheduler.cancel(fleet, [foreign])
        scheduler.cancel(other, [], only_pending=True)
        scheduler.cancel(fleet, [])
        site.wait_until(lambda: scheduler.has_stopped(fleet, own, 1))
        assert scheduler.query_key(fleet) == scheduler.query_key(other)
        assert states(scheduler, fleet, other) == {own: ListedState.ENDED, foreign: ListedState.RUNNING}

    def test_a_restarted_matcher_finds_an_allocation_by_its_name_and_can_cancel_it(self, site):
        fleet = site.fleet(_LONG)
        allocation = running_allocation(site, site.scheduler(), fleet)
        successor = site.scheduler()
        assert states(successor, fleet) == {allocation: ListedState.RUNNING}
        successor.cancel(fleet, [allocation])
        site.wait_until(lambda: successor.has_stopped(fleet, allocation, 1))

    def test_an_unknown_allocation_is_not_known_to_have_stopped(self, site):
        assert not site.scheduler().has_stopped(site.fleet(0), "987654", 1)

    def test_a_refusal_leaves_no_allocation(self, site):
        scheduler, fleet = site.scheduler(), site.refused_fleet()
        with pytest.raises(BackendRefusal):
            scheduler.submit(fleet, 1)
        assert states(scheduler, fleet) == {}
