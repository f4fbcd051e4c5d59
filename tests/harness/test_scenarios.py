"""Every scenario passes, as an ordinary user, and fails when the part that it checks is sabotaged."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from ordinary_user import ordinary_user
from pilotage.ce.processes import tree
from pilotage.harness.processes import is_running, live_descendants
from pilotage.harness.runner import run_scenarios
from pilotage.harness.scenarios import SCENARIOS
from waiting import wait_until

pytestmark = pytest.mark.timeout(600)

# A function of saboteur/sitecustomize.py, and the complaint that it must cause.
SABOTAGES = {
    "founding-story": ("results_unread", "for job 2 to be Done"),
    "launch-fails": ("failed_launch_forgotten", "went back to the pilot"),
    "launch-hangs": ("no_launch_timeout", "for job 1 to be Done"),
    "worker-killed": ("dead_worker_leaves_no_result", "for job 1 to be Done"),
    "inner-ce-raises": ("exception_leaves_no_result", "for job 2 to be Done"),
    "bookkeeping-fails": ("warning_loses_the_result", "had attempts"),
    "bad-node": ("no_quarantine", "to be quarantined"),
    "broken-jobs": ("endless_reschedules", "for job 10.. to be Done|the broken jobs to fail"),
    "broken-runtime": ("no_quarantine", "to be barred"),
    "job-kills-worker": ("endless_reschedules", "for job 1 to be Failed"),
    "pilot-killed": ("leases_never_end", "pilot a to be lost"),
    "workers-killed": ("no_kill_switch", "the payload to die"),
    "result-unheard": ("no_spool", "job 1 had attempts"),
    "pilot-frozen": ("never_paused", "two attempts of a job ran at once"),
    "pilot-cut-off": ("late_results_accepted", "late result of job 2 was accepted"),
    "no-matcher": ("no_lease_in_the_folder", "the job to run on"),
    "run-restarts-pilot": ("no_restarts", "after only 1 deaths"),
    "job-kills-pilot": ("bystanders_charged", "is Failed, not Done"),
    "messages-astray": ("no_reconciliation", "for job 1 to be Done"),
    "wrong-clock": ("node_clock_believed", "false times"),
    "matcher-killed": ("matcher_not_followed", "for job 3 to be Done"),
    "submit-cut-off": ("tokens_forgotten", "20 jobs queued 40"),
    "answer-late": ("doubt_ignored", "the submit failed"),
    "matcher-away": ("no_spool", "for job 1 to be Done"),
    "matcher-suspended": ("leases_on_the_wall_clock", r"job 1 had attempts \['lost'"),
    "two-runs": ("no_take_over", "the second run to take over"),
    "second-matcher": ("no_lock", "the second matcher to end"),
    "taken-over": ("claim_unconfirmed", "the old matcher to end"),
    "store-full": ("failed_commits_ignored", "a submit was acknowledged"),
    "output-full": ("output_dropped", "the pilot to name the trouble"),
    "store-damaged": ("damaged_store_replaced", "`matcher` to end"),
    "store-newer": ("version_unchecked", "`matcher` to end"),
    "daemons-left": ("daemons_overlooked", "left behind: process"),
    "cancelled": ("cancels_ignored", "for job 1 to be Killed"),
    "time-limit": ("no_time_limit", "for job 1 to be Failed"),
    "out-of-memory": ("no_memory_limit", "for job 2 to be Failed"),
    "pilot-terminated": ("scratch_kept", "left behind: .*litter"),
    "agent-killed": ("scratch_kept", "the workers to clean up"),
    "all-killed": ("no_sweep", "the next pilot to sweep"),
    "walltime": ("walltime_ignored", "--time could not fit"),
    "launcher-deadlock": ("launcher_waits_for_the_end", "for job 1 to be Done"),
    "competing-gangs": ("gangs_placed_without_room", r"gangs held|for job \d to be Done"),
}
# The scenarios of one test run side by side, since they mostly wait.
thirds = pytest.mark.parametrize("names", [list(SCENARIOS)[start::3] for start in range(3)], ids="abc")


def sabotaged(name):
    sabotage, shows = SABOTAGES[name]
    saboteur = str(Path(__file__).parent / "saboteur")
    return dict(os.environ, PYTHONPATH=saboteur, SABOTAGE=sabotage, SABOTAGE_SHOWS=shows)


def processes_using(folder):
    mark = os.fsencode(folder)
    return [pid for pid in tree.all_pids() if mark in tree.read_proc(pid, "environ")]


@pytest.fixture(scope="module")
def user():
    with ordinary_user() as user:
        yield user


@thirds
def test_scenarios_pass_and_leave_nothing(user, names):
    temporary = user.folder()
    # Neither an operator's settings nor their allocation may reach a scenario.
    env = {"TMPDIR": str(temporary), "PILOTAGE_CONFIG_RETRIES": "2", "SLURM_JOB_NODELIST": "n[1-2]"}
    result = user.run("-m", "pilotage.cli", "repro", "--json", *names, env=env)
    stories = list(map(json.loads, result.stdout.splitlines()))
    assert [story for story in stories if not story["passed"]] == []
    assert [story["scenario"] for story in stories] == names, result.stderr
    assert all(story["recovery_seconds"] >= 0 and story["timeline"] for story in stories)
    assert result.returncode == 0
    assert (list(temporary.iterdir()), processes_using(temporary)) == ([], [])


@thirds
def test_scenarios_fail_on_a_sabotaged_part(names):
    unnoticed = {
        story.scenario: story.problem
        for story in run_scenarios(names, sabotaged)
        if story.passed or not re.search(SABOTAGES[story.scenario][1], story.problem)
    }
    assert unnoticed == {}


def test_the_founding_story_is_told_both_ways(pilotage):
    told = pilotage("repro", "founding-story").stdout
    steps = (
        "job 1 is STUCK in Matched",
        "job 2 Waiting",
        "job 2 Done",
        "job 1 is still Matched",
        "recovered in",
    )
    assert re.search(".*".join(steps), told, re.DOTALL), told
    assert not pilotage.state.exists()


def test_a_failed_scenario_fails_the_command(pilotage):
    result = pilotage("repro", "launch-fails", env=sabotaged("launch-fails"), exit_code=1)
    assert "FAILED: job 3 went back" in result.stdout
    assert "Failed: launch-fails" in result.stderr


def test_scenarios_are_listed_and_a_wrong_name_is_refused(pilotage):
    assert [each["scenario"] for each in pilotage.records("repro", "--list")] == list(SCENARIOS)
    assert pilotage("repro", "--list").stdout.splitlines()[1].startswith("founding-story ")
    assert "pilot-killed" in pilotage("repro", "pilot-kiled", exit_code=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_an_interrupted_harness_leaves_nothing(pilotage, number):
    (temporary := pilotage.folder / "tmp").mkdir()
    repro = pilotage.start("repro", "pilot-frozen", env={"TMPDIR": str(temporary)}, stdout=subprocess.DEVNULL)
    wait_until(lambda: list(temporary.glob("*/launches")), 120)
    started = live_descendants(repro.pid)
    os.killpg(repro.pid, number)
    assert repro.wait(120) in (128 + number, -signal.SIGKILL)
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(is_running, started)), 120)
    assert (list(temporary.iterdir()), processes_using(temporary)) == ([], [])
    assert "Traceback" not in repro.log.read_text()
