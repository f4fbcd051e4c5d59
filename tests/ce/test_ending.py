"""However a job ends, all of its processes do."""

import os
import signal
import sys
import time
from shlex import quote

import pytest

from pilotage.ce.processes import tree
from pilotage.ce.verdict import HOLD_SECONDS
from pilotage.core.model.states import Outcome
from pool_rig import is_alive

PYTHON = f"{quote(sys.executable)} -IS -c"
UP = "echo $$ > up"
SAVES_ON = """
import os, signal, sys, time
signal.signal(signal.{}, lambda *_: (print("saved", flush=True), os._exit(0)))
open("up", "w").write("\\n")
time.sleep(1000)
"""
DESCENDANTS = {
    "background": "sleep 1000 & echo $! > up",
    "double fork and setsid": "(setsid sleep 1000 & echo $! > up)",
    "no environment": "env -i setsid sleep 1000 & echo $! > up",
    "stopped": "sleep 1000 & kill -STOP $!; echo $! > up",
}
STUBBORN = {
    "ignores SIGTERM": "trap '' TERM; setsid sleep 1000 & echo $! > up",
    "keeps forking": "trap '' TERM; (while :; do setsid sleep 1000 & sleep 0.01; done) & echo $! > up",
    "keeps moving": "trap '' TERM; hop() { hop & }; hop; echo $! > up",
}


def ended_with_its_payload(rig, line):
    assert rig.run(line).outcome == Outcome.SUCCEEDED
    return not is_alive(int(rig.until_file("up"))) and rig.job_processes() == []


@pytest.mark.parametrize("line", DESCENDANTS.values(), ids=DESCENDANTS)
def test_descendants_get_sigterm_when_the_payload_exits(rig, line):
    # Not before it has left the forked shell, which may still have SIGTERM blocked or handled.
    settled = "until grep -q sleep /proc/$(cat up)/comm || grep -q stopped /proc/$(cat up)/status; do :; done"
    assert ended_with_its_payload(rig, f"{line}; {settled}")


@pytest.mark.parametrize("line", STUBBORN.values(), ids=STUBBORN)
def test_stubborn_descendants_are_killed_after_the_grace(make_rig, line):
    assert ended_with_its_payload(make_rig(grace=0.1), line)


def test_ending_a_job_leaves_its_neighbour_alone(rig):
    neighbour = rig.submit("until [ -e go ]; do sleep 0.02; done")
    key = rig.submit([sys.executable, "-c", SAVES_ON.format("SIGTERM")])
    rig.until_file("up")
    rig.pool.end(key, Outcome.CANCELLED, "by the user")
    result = rig.result(key)
    assert (result.outcome, result.reason, rig.output()) == (Outcome.CANCELLED, "by the user", b"saved\n")
    (rig.folder / "go").touch()
    assert rig.result(neighbour).outcome == Outcome.SUCCEEDED


def test_cpus_are_held_until_the_last_process_is_gone_and_a_late_end_changes_nothing(rig):
    key = rig.submit(f"trap '' TERM; sleep 1000 & {UP}", cpus=2)
    waiting = rig.submit(["true"])
    payload = int(rig.until_file("up"))
    rig.until(lambda: not is_alive(payload))
    rig.pool.end(key, Outcome.CANCELLED, "too late")
    assert not rig.pool.wait(0.2)
    assert rig.pool.task_results == {}
    rig.pool.hurry()
    assert [rig.result(each).outcome for each in (key, waiting)] == [Outcome.SUCCEEDED] * 2


def test_the_time_limit(rig):
    result = rig.run(["sleep", "1000"], time_limit=0.05)
    assert (result.outcome, result.reason) == (Outcome.TIMED_OUT, "exceeded its time limit of 0.05s")
    assert result.signal == signal.SIGTERM


def test_stopping_interrupts_what_runs_and_returns_the_rest(rig):
    saver = rig.submit([sys.executable, "-c", SAVES_ON.format("SIGTERM")])
    plain = rig.submit("echo > plain; exec sleep 1000")
    queued = rig.submit(["true"])
    rig.until_file("up"), rig.until_file("plain")
    rig.pool.stop("walltime")
    results = [rig.result(key) for key in (saver, plain, queued, rig.submit(["true"]))]
    assert [(result.outcome, result.checkpointed) for result in results] == [
        (Outcome.INTERRUPTED, True),
        (Outcome.INTERRUPTED, False),
        (Outcome.RETURNED, False),
        (Outcome.RETURNED, False),
    ]
    assert {result.reason for result in results} == {"walltime"}


def test_a_shutdown_at_once_gives_every_job_a_result(rig):
    keys = [rig.submit(["sleep", "1000"]) for _ in range(5)]
    rig.pool.shutdown()
    assert sorted(rig.pool.task_results) == keys
    assert {result.outcome for result in rig.pool.task_results.values()} <= {"returned", "interrupted"}


def test_slurms_sigterm_to_every_process_is_never_a_success(make_rig):
    rig = make_rig(100)
    line = "trap 'exit 0' TERM; mkfifo $TMPDIR/f; exec 3<> $TMPDIR/f; echo $$ $PPID >> up; read -u 3"
    keys = [rig.submit(line) for _ in range(100)]
    rig.until(lambda: len(rig.until_file("up").splitlines()) == 100)
    pids = [int(pid) for pid in rig.until_file("up").split()]
    payloads, workers = pids[::2], pids[1::2]
    for payload, worker in zip(payloads, workers, strict=True):
        tree.send([payload, worker], signal.SIGCONT)
        os.kill(payload, signal.SIGTERM)
        while os.path.exists(f"/proc/{payload}"):  # The worst order: reaped before its worker hears.
            os.sched_yield()
        os.kill(worker, signal.SIGTERM)
    results = [rig.result(key) for key in keys]
    assert {(result.outcome, result.checkpointed) for result in results} == {(Outcome.INTERRUPTED, True)}


def test_a_second_sigterm_does_not_skip_the_grace(rig):
    key = rig.submit("trap 'echo > told' TERM; echo $PPID > up; until [ -e go ]; do sleep 0.02; done; true")
    worker = int(rig.until_file("up"))
    os.kill(worker, signal.SIGTERM)
    rig.until_file("told")
    os.kill(worker, signal.SIGTERM)
    rig.pool.stop("told to stop")
    assert not rig.pool.wait(0.2)
    (rig.folder / "go").touch()
    result = rig.result(key)
    assert (result.outcome, result.checkpointed) == (Outcome.INTERRUPTED, True)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_payload_that_dies_of_a_signal_has_failed_only_once_its_worker_has_outlived_it(rig, name):
    result = rig.run(f"kill -{name} $$")
    assert (result.outcome, result.reason) == (Outcome.FAILED, f"killed by {name}")
    assert time.time() - result.ended_at > 0.99 * HOLD_SECONDS


@pytest.mark.parametrize("shape", ["{}", "{} | cat; echo after", "trap 'true' EXIT; {}; echo after"])
def test_the_checkpoint_signal_reaches_the_program_and_not_its_wrappers(rig, shape):
    key = rig.submit(shape.format(f"{PYTHON} {quote(SAVES_ON.format('SIGUSR1'))}"))
    rig.until_file("up")
    rig.pool.warn(key, signal.SIGUSR1)
    result = rig.result(key)
    assert (result.outcome, result.exit_code, result.checkpointed) == (Outcome.INTERRUPTED, 0, True)
    assert rig.output() == b"saved\n" + b"after\n" * ("after" in shape)


def test_the_checkpoint_signal_reaches_a_trap_and_spares_its_helper(rig):
    key = rig.submit(f"sleep 1000 & trap 'kill -0 $! && exit 7' USR1; {UP}; wait")
    rig.until_file("up")
    rig.pool.warn(key, signal.SIGUSR1)
    result = rig.result(key)
    assert (result.outcome, result.exit_code, result.checkpointed) == (Outcome.INTERRUPTED, 7, True)


def test_a_job_that_dies_of_the_checkpoint_signal_has_saved_nothing(rig):
    key = rig.submit(f"sleep 1000 & {UP}; wait; true")
    rig.until_file("up")
    rig.pool.warn(key, signal.SIGUSR1)
    result = rig.result(key)
    assert (result.outcome, result.signal, result.checkpointed) == (
        Outcome.INTERRUPTED,
        signal.SIGUSR1,
        False,
    )


def test_memory_is_limited_for_the_whole_tree(rig):
    hog = f"{PYTHON} 'import time; x = b\"x\" * 40 * 2**20; time.sleep(1000)'"
    result = rig.run(f"{hog} & setsid {hog} & wait", mem=64 * 2**20)
    assert (result.outcome, result.reason) == (Outcome.OUT_OF_MEMORY, "used more than its 64M of memory")
    assert result.max_rss_bytes > 64 * 2**20


def test_shared_pages_count_once(rig):
    code = "import os, time; x = b'x' * 40 * 2**20; kids = os.fork(), os.fork(); time.sleep(0.8)"
    result = rig.run([sys.executable, "-IS", "-c", code], mem=80 * 2**20)
    assert result.outcome == Outcome.SUCCEEDED
    assert 40 * 2**20 < result.max_rss_bytes < 80 * 2**20


def test_a_small_job_is_not_charged_its_workers_memory(rig):
    key = rig.submit(["sleep", "1000"])
    rig.until(rig.pool.take_started)
    rig.pool.end(key, Outcome.CANCELLED, "measured")
    assert 0 < rig.result(key).max_rss_bytes < 8 * 2**20


def test_children_are_found_where_the_kernel_does_not_list_them(rig, monkeypatch):
    rig.submit(f"sleep 1000 & echo $! > child; {UP}; wait")
    parent = int(rig.until_file("up"))
    monkeypatch.setattr(tree, "_kernel_lists_children", lambda: False)
    assert tree.with_descendants([parent]) == [parent, int(rig.until_file("child"))]
