"""When a batch counts as ended, across restarts, retries, resumes and runs."""

import logging
from types import SimpleNamespace

import pytest

from matcher_rig import stage
from pilotage.core.errors import InputError
from pilotage.core.model.spec import Hook
from pilotage.core.model.states import State
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import requests
from pilotage.matcher.events.types import CheckEnds, HookStarted
from pilotage.matcher.hooks.starter import HookReport, HookStarter
from pilotage.store.folder import StateFolder

HOOK = Hook(b"true", b"/", 60.0)


def ends(world, is_lasting=True, start=True):
    """The batch and the verdict of each hook that is due."""
    world.machine.handle(CheckEnds(is_lasting), world.now)
    world.flush()
    due = list(world.machine.ends.due.values())
    for row in due if start else ():
        world.machine.handle(HookStarted(row.batch, row.end.number), world.now)
    world.flush()
    return [(row.batch, row.end.verdict) for row in due]


def run_and_stop(world, ids, name="run"):
    attach = requests.Attach(name, ProcessIdentity(name, 1), is_run=True, scope=ids)
    world.machine.handle(attach, world.now)
    world.machine.handle(requests.Detach(name), world.now)


def test_an_end_is_due_through_restarts_until_its_line_has_started(world):
    world.run(stage(2), on_end=HOOK)
    pilot = world.pilot("a")
    pilot.finish()
    assert ends(world) == []
    pilot.fail()
    world.reboot()
    assert ends(world, start=False) == [(1, "failed")]
    world.reboot()
    assert world.machine.ends.due[1].end.counts == {State.DONE: 1, State.FAILED: 1}
    assert ends(world) == [(1, "failed")]
    world.reboot()
    assert ends(world) == []


def test_a_retry_leads_to_another_end_even_before_the_first_has_started(world):
    world.run(stage(), on_end=HOOK)
    world.cancel()
    ends(world, start=False)
    world.retry()
    world.reboot()
    world.pilot("a").finish()
    assert [ends(world), ends(world), ends(world)] == [[(1, "failed")], [(1, "done")], []]
    world.retry()
    assert ends(world) == []


@pytest.mark.parametrize(
    ("has_ended", "second", "expected"),
    [
        (False, HOOK, [(2, "done")]),
        (False, None, [(1, "done")]),
        (True, HOOK, [(2, "done")]),
        (True, None, []),
    ],
)
def test_a_resume_never_leads_to_two_runs(world, has_ended, second, expected):
    world.run(stage(2), on_end=HOOK)
    if has_ended:
        world.cancel()
        assert ends(world) == [(1, "failed")]
    world.run(stage(2), on_end=second)
    world.cancel(1)
    world.retry(1)
    world.pilot("a", 2).finish()
    assert ends(world) == expected


def test_a_run_that_stops_ends_the_batch_unless_something_goes_on_with_it(world):
    world.run(stage(2), on_end=HOOK)
    world.run(stage(2, cpus=9), key=None, on_end=HOOK)
    run_and_stop(world, [(1, 3)])
    assert [ends(world), ends(world)] == [[(1, "stopped")], []]
    pilot = world.pilot("a")
    run_and_stop(world, [(1, 3)])
    assert ends(world) == []
    pilot.finish()
    run_and_stop(world, [(1, 2)])
    assert ends(world, is_lasting=False) == []
    run_and_stop(world, [(1, 3)])
    assert ends(world, is_lasting=False) == [(1, "stopped")]
    pilot.finish()
    assert ends(world) == [(1, "done")]


def test_a_batch_is_not_forgotten_before_its_line_has_started(world):
    world.run(stage(), on_end=HOOK)
    world.cancel()
    for _ in range(2):
        with pytest.raises(InputError, match="--on-end of batch 1 has yet to start"):
            world.ask(requests.Forget(1))
        ends(world, start=False)
    ends(world)
    assert world.ask(requests.Forget(1)) == (1, True)
    assert not world.machine.jobs.archive.hooks()


def test_a_start_that_fails_is_tried_again_later(world, tmp_path):
    reports = [HookReport([HookStarted(1, 1)]), HookReport([], "No space left on device")]
    clock = SimpleNamespace(monotonic=lambda: world.now, time=lambda: world.now)

    def at_once(call):
        return SimpleNamespace(value=call(), is_done=lambda wait: True)

    starter = HookStarter(StateFolder(tmp_path), at_once, clock, logging.Logger(""), lambda _: reports.pop())
    world.run(stage(), on_end=HOOK)
    world.cancel()
    ends(world, start=False)
    left = []
    for seconds in (0, 5, 6, 60):
        world.now += seconds
        starter.start_due(world.machine)
        starter.start_due(world.machine)
        starter.collect(world.machine)
        left.append(len(reports))
    assert left == [1, 1, 0, 0] and not world.machine.ends.due
