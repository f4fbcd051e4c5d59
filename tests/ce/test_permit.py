"""Workers pause their payloads when the permit runs out, with no help from the pool."""

import os
import signal
import time

from pilotage.ce.processes import tree
from pilotage.core.model.states import Outcome
from waiting import wait_until


def state_of(pid):
    return tree.field(tree.read_proc(pid, "status"), b"State")


def test_all_of_a_job_is_paused_and_the_pause_does_not_count_against_its_time(rig):
    line = "setsid sleep 1000 & echo $$ $! > pids; until [ -e gate ]; do sleep 0.05; done; kill $!"
    key = rig.submit(line, time_limit=4)
    pids = list(map(int, rig.until_file("pids").split()))
    rig.pool.permit(time.monotonic() + 0.2)
    wait_until(lambda: state_of(pids[1]) == b"T", 60, "the pause")
    (rig.folder / "gate").touch()
    assert not rig.pool.wait(4.2)
    rig.pool.permit(time.monotonic() + 1000)
    assert rig.result(key).outcome == Outcome.SUCCEEDED


def test_nothing_starts_without_a_permit(rig):
    rig.pool.permit(time.monotonic())
    assert rig.run("touch ran").outcome == Outcome.RETURNED
    assert not (rig.folder / "ran").exists()


def test_a_paused_job_that_is_ended_never_runs_again(rig):
    key = rig.submit("trap 'touch ran' TERM; sleep 1000 & echo $! > pid; wait")
    pid = int(rig.until_file("pid"))
    rig.pool.permit(time.monotonic())
    wait_until(lambda: state_of(pid) == b"T", 60, "the pause")
    rig.pool.end(key, Outcome.CANCELLED, "it runs elsewhere")
    rig.pool.permit(time.monotonic() + 1000)
    assert rig.result(key).outcome == Outcome.CANCELLED
    assert not (rig.folder / "ran").exists()


def test_a_worker_that_was_stopped_still_pauses_its_job(rig):
    rig.submit("sleep 1000 & echo $PPID $! > pids; wait")
    worker, pid = map(int, rig.until_file("pids").split())
    assert worker in tree.with_descendants([os.getpid()])
    os.kill(worker, signal.SIGSTOP)
    rig.pool.permit(time.monotonic())
    wait_until(lambda: state_of(pid) == b"T", 60, "the pause")
    rig.pool.hurry()
