"""The pool's own processes hang or die."""

import os
import signal
import subprocess
import sys

import pytest

from pilotage.core.model.states import Outcome
from pilotage.core.results import Fault
from pool_rig import is_alive, parent_of, processes_with, read_proc
from waiting import wait_until

MESSY = "touch $TMPDIR/file; setsid sleep 1000 & echo $PPID > worker; wait"
OWNER = f"""
from pilotage.ce.job import Job
from pilotage.ce.pool import PoolCE
pool = PoolCE(1, scratch="scratch", grace=0.1)
pool.submit(Job(1, {MESSY!r}))
pool.wait()
"""


def is_clean(rig):
    return rig.job_processes() == [] and rig.job_files() == []


def test_a_killed_worker_loses_only_its_own_job(rig):
    neighbour = rig.submit("until [ -e go ]; do sleep 0.02; done")
    key = rig.submit(f"env -i setsid sleep 1000 & echo $! > hidden; {MESSY}")
    worker = int(rig.until_file("worker"))
    rig.until(lambda: key in dict(rig.pool.take_started()))
    os.kill(worker, signal.SIGKILL)
    result = rig.result(key)
    assert (result.outcome, result.reason) == (Outcome.LOST, "its worker died: killed by SIGKILL")
    assert result.started_at is not None
    assert rig.job_files() == []
    assert not is_alive(int(rig.until_file("hidden")))
    assert rig.run("touch go").outcome == rig.result(neighbour).outcome == Outcome.SUCCEEDED


def test_a_worker_that_died_idle_costs_no_job(rig):
    rig.run("echo $PPID > worker")
    worker = int(rig.until_file("worker"))
    wait_until(lambda: b") S " in read_proc(worker, "stat"))
    os.kill(worker, signal.SIGKILL)
    assert rig.run(["true"]).outcome == Outcome.SUCCEEDED


@pytest.mark.parametrize("fault", ["hang", "hang later", "never"])
def test_a_launch_that_hangs_is_ended(rig, fault):
    result = rig.run(["true"], env={"FAULT": fault}, launch_timeout=0.2)
    assert result.outcome == Outcome.LAUNCH_FAILED
    assert result.reason == "did not start within the launch timeout of 0.2s"
    assert is_clean(rig)
    assert rig.run(["true"]).outcome == Outcome.SUCCEEDED


def test_a_launch_that_asks_for_more_time_may_block_for_that_long(rig):
    result = rig.run(["sleep", "2"], env={"FAULT": "slow"}, launch_timeout=0.5)
    assert result.outcome == Outcome.SUCCEEDED


def test_a_hanging_launch_does_not_hold_up_a_shutdown(make_rig):
    rig = make_rig(grace=0)
    key = rig.submit(["true"], env={"FAULT": "hang"}, launch_timeout=1000)
    rig.until((rig.folder / "hanging").exists)
    rig.pool.shutdown()
    assert rig.result(key).outcome == Outcome.RETURNED


def test_jobs_run_on_when_the_fork_server_is_killed(rig):
    key = rig.submit("echo $PPID > worker; until [ -e go ]; do sleep 0.02; done")
    fork_server = parent_of(int(rig.until_file("worker")))
    os.kill(fork_server, signal.SIGKILL)
    rig.until(lambda: not os.path.exists(f"/proc/{fork_server}"))
    assert rig.run("touch go").outcome == rig.result(key).outcome == Outcome.SUCCEEDED


def test_nothing_is_left_when_the_fork_server_and_the_worker_are_both_killed(rig):
    key = rig.submit(MESSY)
    worker = int(rig.until_file("worker"))
    for pid in (parent_of(worker), worker):
        os.kill(pid, signal.SIGKILL)
    assert rig.result(key).outcome == Outcome.LOST
    assert is_clean(rig)


def test_a_worker_that_does_not_come_up_is_the_pilots_fault(make_rig):
    rig = make_rig(start_timeout=3)
    rig.until(lambda: rig.run(["true"]).outcome == Outcome.SUCCEEDED)
    rig.submit("echo $PPID > worker; exec sleep 1000")
    os.kill(parent_of(int(rig.until_file("worker"))), signal.SIGSTOP)
    result = rig.run(["true"])
    assert (result.outcome, result.fault) == (Outcome.LAUNCH_FAILED, Fault.PILOT)
    assert result.reason == "cannot start a worker: it did not come up within 3s"
    rig.until(lambda: rig.run(["true"]).outcome == Outcome.SUCCEEDED)


@pytest.fixture
def owned(tmp_path):
    """Another process's pool that is running a job, and that job's worker."""
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=tmp_path) as owner:
        path = tmp_path / "worker"
        yield owner, int(wait_until(lambda: path.exists() and path.read_text()))
        owner.kill()


def test_workers_clean_up_when_their_owner_is_killed(owned, tmp_path):
    owner, worker = owned
    fork_server = parent_of(worker)
    owner.kill()
    wait_until(lambda: not is_alive(fork_server))
    assert not is_alive(worker)
    assert processes_with(f"{tmp_path}/scratch/") == []
    assert os.listdir(tmp_path / "scratch") == []


def test_the_next_pool_sweeps_what_was_abandoned_and_only_that(owned, make_rig, tmp_path):
    owner, worker = owned
    (theirs,) = (tmp_path / "scratch").iterdir()
    (bystander := tmp_path / "scratch/results").mkdir()
    make_rig().pool.shutdown()
    assert list(theirs.glob("*/file"))
    everyone = (owner.pid, parent_of(worker), worker)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in everyone:
            os.kill(pid, number)
    wait_until(lambda: not any(map(is_alive, everyone)))
    rig = make_rig()
    rig.until(lambda: not theirs.exists())
    assert rig.job_processes() == []
    assert bystander.exists()
