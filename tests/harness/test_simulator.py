"""Five hundred seeds pass, a seed replays exactly, and each check fails on a sabotaged component."""

import math
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from pilotage.agent.job_agent import JobAgent
from pilotage.agent.node.resources import NodeResources
from pilotage.agent.reporter import Reporter
from pilotage.core.model.causes import JobCause
from pilotage.core.model.states import Outcome, State
from pilotage.core.results import Result
from pilotage.harness.simulator import __main__ as command
from pilotage.harness.simulator.simulation import simulate
from pilotage.matcher.events import attempts
from pilotage.matcher.events.admission import Admission
from pilotage.matcher.events.pilots import PilotHandler
from pilotage.matcher.policy import gangs, retries
from pilotage.matcher.scheduling.granting import Granting
from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.lifecycle import Lifecycle
from pilotage.matcher.state.pilot import Space
from pilotage.matcher.state.pilots import Pilots
from pilotage.matcher.state.queue import Queue


@pytest.mark.parametrize("first", range(1, 501, 50))
def test_fifty_seeds(first):
    problems = {seed: simulate(seed).problem for seed in range(first, first + 50)}
    assert {seed: problem for seed, problem in problems.items() if problem} == {}


def test_seeds_replay_exactly_in_processes_that_hash_differently():
    script = f"from {simulate.__module__} import simulate; print([simulate(seed) for seed in range(8)])"
    here = f"{[simulate(seed) for seed in range(8)]}\n"
    for hash_seed in ("1", "2"):
        environ = {**os.environ, "PYTHONHASHSEED": hash_seed}
        assert subprocess.check_output([sys.executable, "-c", script], env=environ, text=True) == here


def run_command(monkeypatch, capsys, seeds):
    monkeypatch.setattr(sys, "argv", ["simulator", seeds])
    return command.main(), *capsys.readouterr()


def test_the_command_tells_one_seeds_story_and_sums_up_many(monkeypatch, capsys):
    assert run_command(monkeypatch, capsys, "7")[:2] == (0, "\n".join(simulate(7).story) + "\n")
    code, out, err = run_command(monkeypatch, capsys, "1-3")
    assert (code, out, err.split(":")[0]) == (0, "", "3 seeds, 0 failed")


def test_the_command_names_failing_seeds_and_refuses_a_bad_range(monkeypatch, capsys):
    monkeypatch.setattr(Jobs, "save", lambda *_: None)
    code, out, _ = run_command(monkeypatch, capsys, "1-2")
    assert (code, [line.split(":")[0] for line in out.splitlines()]) == (
        1,
        ["seed 1 FAILED", "seed 2 FAILED"],
    )
    with pytest.raises(SystemExit, match="2"):
        run_command(monkeypatch, capsys, "many")


def does_nothing(real, *arguments):
    pass


def obeys_doubled_orders(real, reporter, *arguments):
    return real(reporter, *arguments) or True


def acknowledges_early(real, handler, pilot, report, now):
    real(handler, pilot, report, now)
    handler._pilots.orders(pilot).acks += [key for key, _ in report.started]


def reports_success(real, agent, task, result, now):
    real(agent, task, replace(result, outcome=Outcome.SUCCEEDED), now)


def concludes_done(real, lifecycle, job, state, reason):
    real(lifecycle, job, State.DONE, reason)


def revives_unasked(real, queue, now):
    for job in queue._jobs.having(queue._jobs.everything(), {State.FAILED}):
        queue._jobs.move(job, State.WAITING)
    return real(queue, now)


def keeps_deleted_lines(real, lifecycle, ids, state, reason):
    if reason is not JobCause.RETIRED:
        real(lifecycle, ids, state, reason)


def omits_a_member(real, granting, attempt, pilots, now):
    real(granting, attempt, pilots, now)
    granting._pilots.orders(pilots[-1]).grants.pop()


def assigns_anything(real, resources, *wanted):
    resources.free = resources.total
    return real(resources, *wanted)


def charges_retries(real, result, *arguments, **facts):
    return real(Result(Outcome.FAILED) if result.outcome is Outcome.LOST else result, *arguments, **facts)


def counts_its_stall(real, pilots, now):
    pilots.clock += max(now - pilots._ticked - 1, 0)
    real(pilots, now)
    silent = [p for p in pilots.live.values() if pilots.clock - p.lease.heard_at > pilots.timeout]
    pilots.expired = lambda: silent


def never_pauses(real, agent, now):
    agent.pool.permit(math.inf)


def revokes_nothing(real, pilots):
    for pilot in real(pilots):
        pilot.lease.revoked_at = pilots.clock
    return []


SABOTAGE = {
    "results left unread": (JobAgent, "collect_results", does_nothing, "every job that fits finishes"),
    "no reconciliation": (PilotHandler, "_reconcile", does_nothing, "every job that fits finishes"),
    "leases never expire": (PilotHandler, "_give_up", does_nothing, "every job that fits finishes"),
    "doubled orders obeyed": (Reporter, "accepts", obeys_doubled_orders, "nothing launched twice"),
    "early acknowledgement": (
        PilotHandler,
        "_note_attempts",
        acknowledges_early,
        "nothing acknowledged lost",
    ),
    "submit means success": (JobAgent, "_finish", reports_success, "no false success"),
    "done with no result": (Lifecycle, "conclude", concludes_done, "one accepted result"),
    "failed jobs come back": (Queue, "wake", revives_unasked, "legal moves"),
    "lost means unrun": (retries, "may_have_run", does_nothing, "at most once"),
    "matcher overbooks": (Space, "holds", lambda real, *given: real(*given) or 1, "no overbooking"),
    "pilot overbooks": (NodeResources, "assign", assigns_anything, "no overbooking"),
    "a member left out": (Granting, "_open_gang", omits_a_member, "no partial gang"),
    "roles start together": (gangs, "pending_roles", lambda *_: set(), "start order"),
    "retry jumps the order": (Admission, "_still_dependent", lambda _, __, ids: ids - ids, "dependencies"),
    "losses spend retries": (retries, "judge", charges_retries, "retries"),
    "every suspect charged": (retries, "suspect", lambda *_, **__: True, "never blamed for the node"),
    "node clocks believed": (attempts, "_on_our_clock", lambda _, at, *__: at, "no negative duration"),
    "own stall counted": (Pilots, "tick", counts_its_stall, "no false loss"),
    "payloads never paused": (JobAgent, "_pass_on_lease", never_pauses, "attempts never overlap"),
    "lease never revoked": (Pilots, "overdue", revokes_nothing, "attempts never overlap"),
    "ledgers not stored": (
        Jobs,
        "drop_ledger",
        lambda _, j, job: j.ledgers.pop(job, 0),
        "memory equals store",
    ),
    "requeue forgotten": (Queue, "add_one", does_nothing, "every job has an owner"),
    "no limit on a batch": (Matching, "allowance", lambda _, __, bucket: bucket.count, "max running"),
    "deleted lines kept": (Lifecycle, "end_all", keeps_deleted_lines, "deleted lines never run"),
}


@pytest.mark.parametrize("name", SABOTAGE)
def test_sabotage_is_caught(monkeypatch, name):
    owner, attribute, sabotage, rule = SABOTAGE[name]
    real = getattr(owner, attribute)
    monkeypatch.setattr(owner, attribute, lambda *given, **named: sabotage(real, *given, **named))
    assert any((simulate(seed).problem or "").startswith(rule) for seed in range(1, 501))
