"""A pilot knows when it ends, and its jobs are told in time."""

import math
import time

import pytest

from pilotage.agent.lifetime import Lifetime, default_grace
from pilotage.core.protocol.messages import AllocationFacts
from waiting import wait_until

ON_A_NODE = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1", "SLURM_CPUS_ON_NODE": "2"}
DEADLINE = ("--", "sh", "-c", "echo ${PILOTAGE_DEADLINE-none}")


@pytest.mark.parametrize(("kill_wait", "grace"), [(None, 3), (0, 0), (2, 2 / 3), (5, 3), (30, 25), (600, 25)])
def test_the_default_grace_ends_before_slurms_sigkill(kill_wait, grace):
    assert default_grace(kill_wait) == grace


def test_the_end_is_the_earlier_of_walltime_and_allocation_and_can_move():
    lifetime = Lifetime(1000, None, True, now=0)
    lifetime.learn(AllocationFacts(500, 30), now=0)
    assert (lifetime.stop_at, lifetime.kill_at) == (473, 498)
    assert lifetime.warn_at(100) == 400
    assert lifetime.warn_at(10) < lifetime.stop_at
    lifetime.learn(AllocationFacts(None, 30), now=400)
    assert lifetime.stop_at == 973
    assert Lifetime(None, 60, False, now=0).stop_at == math.inf


def start_pilot_with_squeue(here, script):
    here.program("squeue", script)
    here.program("scontrol", "echo 'KillWait = 12 sec'")
    return here.start_matcher(), here.start_pilot(env=ON_A_NODE)


@pytest.mark.parametrize("squeue", ["echo 7 UNLIMITED NONE", "echo 7 INVALID N/A", "exec sleep 600"])
def test_jobs_run_with_no_deadline_when_slurm_names_none(here, squeue):
    matcher, pilot = start_pilot_with_squeue(here, squeue)
    here("submit", "--wait", *DEADLINE)
    assert here("logs", 1).stdout == "none\n"
    pilot.terminate()
    assert pilot.wait(60) == 143
    matcher.terminate()
    here.assert_nothing_is_left()


def test_an_answer_that_comes_late_is_still_used(here):
    end = int(time.time()) + 3600
    start_pilot_with_squeue(here, f"[ -e release ] && echo 7 1:00:00 {end} || echo 7 INVALID N/A")
    here("submit", "--wait", "--", "true")
    here.release()
    wait_until(lambda: here.pilots()[0]["seconds_left"], 90)
    here("submit", "--wait", *DEADLINE)
    assert int(here("logs", 2).stdout) == pytest.approx(end - 12, abs=3)


def test_a_job_is_matched_only_where_its_time_fits(here):
    here.start_matcher()
    here.start_pilot("--walltime", "1h")
    here.submit("--time", "2h", "--", "true")
    here("submit", "--wait", "--time", "2h", "--min-time", "10m", *DEADLINE)
    assert here.states() == ["Waiting", "Done"]
    assert 3000 < int(here("logs", 2).stdout) - time.time() < 3600
    assert "with 2h left" in here("why", 1).stdout


def test_a_job_that_watches_its_deadline_is_requeued_at_no_cost(here):
    here("run", "--requeue-on-exit", 85, "--", "sh", "-c", '[ "$PILOTAGE_ATTEMPT" = 3 ] || exit 85')
    assert here.outcomes() == [["interrupted", "interrupted", "succeeded"]]


def test_the_checkpoint_signal_comes_before_the_end_and_the_run_exits_5(here):
    payload = "trap 'touch saved; exit 1' USR1; sleep 600 & wait"
    options = ("--walltime", "10s", "--checkpoint-signal", "USR1@2s")
    here("run", *options, "--", "bash", "-c", payload, exit_code=5)
    assert (here.folder / "saved").exists()
    assert (here.states(), here.outcomes()) == (["Waiting"], [["interrupted"]])
