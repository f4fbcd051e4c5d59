"""A file system that fails or hangs under a real pilot's output."""

import errno
import os
import signal

import pytest

from commands import PATIENCE
from pilotage.harness.processes import is_running
from slow_fs import SlowFs
from waiting import wait_until

LINES = "".join(f"{number}\n" for number in range(1, 30_001))
CHATTER = "echo $$ > .$0; mv .$0 $0; until [ -e gate ]; do echo still here; sleep 0.1; done"


@pytest.fixture
def faults(pilotage):
    return SlowFs(pilotage.folder)


def outcomes(job):
    return [each["outcome"] for each in job["attempts"]]


def pid_in(pilotage, name):
    path = pilotage.folder / name
    return int(wait_until(lambda: path.exists() and path.read_text(), PATIENCE, f"the file {name}"))


@pytest.mark.parametrize(
    ("call", "code"), [("close", errno.EDQUOT), ("sync", errno.EIO), ("write", errno.ESTALE)]
)
@pytest.mark.parametrize("is_named", [False, True], ids=["kept", "named"])
def test_a_job_is_not_done_until_its_output_is_safe(pilotage, faults, call, code, is_named):
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 2, env=faults.env)
    with faults.fail(call, ".seg", code), faults.fail(call, "named.out", code):
        pilotage.submit(*["--stdout", "named.out"] * is_named, "--", "seq", 30_000)
        cause = os.strerror(code)[1:]
        wait_until(lambda: cause in pilotage("why", 1).stdout, PATIENCE, "`why` to name the error")
        assert "Done" not in pilotage.states()
        os.truncate(faults.hits()[0][1], 0)  # NFS drops what it had accepted.
    assert outcomes(*pilotage.wait_for(1, "Done")) == ["succeeded"]
    assert ((pilotage.folder / "named.out").read_text() if is_named else pilotage("logs", 1).stdout) == LINES


@pytest.mark.parametrize(
    ("call", "part", "code"),
    [("open", ".out", errno.ESTALE), ("name", "results", errno.EDQUOT), ("enter", "/work", errno.EIO)],
)
def test_a_launch_waits_for_the_file_system_at_no_cost(pilotage, faults, call, part, code):
    (pilotage.folder / "work").mkdir()
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 1, env=faults.env)
    with faults.fail(call, f"{pilotage.folder.name}{part}" if call == "enter" else part, code):
        pilotage.submit("--array", "1-3", "--cwd", "work", "--stdout", "results/{index}.out", "--", "echo", 7)
        cause = os.strerror(code)[1:]
        wait_until(lambda: cause in pilotage("why", 1).stdout, PATIENCE, "`why` to name the error")
    assert [outcomes(job) for job in pilotage.wait_for("1-3", "Done", "Failed")] == [["succeeded"]] * 3
    assert [path.read_text() for path in (pilotage.folder / "work/results").iterdir()] == ["7\n"] * 3


def test_a_job_that_is_cancelled_while_its_output_file_hangs_leaves_the_file_alone(pilotage, faults):
    pilotage.write("named.out", "earlier")
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 1, env=faults.env)
    with faults.hang("name", "/"):
        pilotage.submit("--stdout", "named.out", "--", "echo", "later")
        wait_until(lambda: ("name", str(pilotage.folder)) in faults.hits(), PATIENCE, "the launch to hang")
        pilotage("cancel", 1)
        pilotage.submit("--", "true")
        pilotage.wait_for(2, "Done")
    pilotage.submit("--stdout", "other.out", "--", "true")
    pilotage.wait_for(3, "Done")
    assert (pilotage.folder / "named.out").read_text() == "earlier"


def test_an_input_that_gives_errors_at_the_launch_is_still_compared(pilotage, faults):
    pilotage.write("input.txt", "old\n")
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 1, env=faults.env)
    work = ("--resume", "--array", "1", "--", "cp", "input.txt", "copy.txt")
    with faults.fail("stat", "input.txt", errno.ESTALE):
        pilotage.submit(*work)
        wait_until(lambda: len(faults.hits()) > 3, PATIENCE, "the look to be repeated")
    pilotage.wait_for(1, "Done")
    pilotage.write("input.txt", "newer\n")
    pilotage.wait_for(pilotage.submit(*work)["first"], "Done")
    assert (pilotage.folder / "copy.txt").read_text() == "newer\n"


def test_a_job_whose_node_dies_before_the_sync_runs_again(pilotage, faults):
    pilotage.start_matcher()
    pilot = pilotage.start_pilot("--cpus", 1, env=faults.env)
    with faults.hang("sync", ".seg"):
        pilotage.submit("--", "sh", "-c", "echo $PILOTAGE_ATTEMPT; echo $PPID > worker")
        faults.wait_for_hit()
        os.kill(pid_in(pilotage, "worker"), 9)
        pilot.kill()
        pilotage.wait_for(1, "Waiting")
    pilotage.start_pilot("--cpus", 1)
    assert outcomes(*pilotage.wait_for(1, "Done")) == ["lost", "succeeded"]
    assert pilotage("logs", 1).stdout == "2\n"


def test_limits_and_cancels_hold_while_a_pilots_folder_hangs(pilotage):
    faults = SlowFs(pilotage.state)
    pilotage.start_matcher("--pilot-timeout", "4s")
    pilotage.start_pilot("--cpus", 3, env=faults.env)
    with faults.hang():
        pilotage.submit("--time", "7s", "--", "sh", "-c", CHATTER, "limited")
        pilotage.submit("--", "sh", "-c", CHATTER, "cancelled")
        pilotage.submit("--at-most-once", "--", "sh", "-c", CHATTER, "patient")
        limited, cancelled, patient = (pid_in(pilotage, name) for name in ("limited", "cancelled", "patient"))
        pilotage("cancel", 2)
        wait_until(lambda: not is_running(cancelled), PATIENCE, "the cancelled payload to end")
        wait_until(lambda: not is_running(limited), PATIENCE, "the time limit to end its payload")
        assert is_running(patient)
        assert [each["state"] for each in pilotage.pilots()] == ["active"]
        wait_until(lambda: "does not answer" in pilotage("why", 3).stdout, PATIENCE, "`why` to say so")
    pilotage.write("gate", "")
    pilotage.wait_for(3, "Done")
    jobs = pilotage.wait_for("1-3", "Done", "Failed", "Killed")
    assert list(map(outcomes, jobs)) == [["timed_out"], ["cancelled"], ["succeeded"]]


@pytest.mark.parametrize("choice", [["2"], ["--batch", "2", "--state", "Running"]], ids=["ID", "batch"])
def test_limits_and_cancels_hold_while_the_folder_hangs_for_everyone(pilotage, choice):
    faults = SlowFs(pilotage.state)
    pilotage.start_matcher("--pilot-timeout", "4s", env=faults.env)
    pilotage.start_pilot("--cpus", 3, env=faults.env)
    pilotage.submit("--time", "12s", "--", "sh", "-c", CHATTER, "limited")
    pilotage.submit("--", "sh", "-c", CHATTER, "cancelled")
    pilotage.submit("--at-most-once", "--", "sh", "-c", CHATTER, "patient")
    pilotage.wait_for("1-3", "Running")
    limited, cancelled, patient = (pid_in(pilotage, name) for name in ("limited", "cancelled", "patient"))
    with faults.hang():
        wait, cancel = (
            pilotage.start(*words, env=faults.env) for words in (["wait", 3], ["cancel", *choice])
        )
        wait_until(lambda: not is_running(cancelled), PATIENCE, "the cancelled payload to end")
        wait_until(lambda: not is_running(limited), PATIENCE, "the time limit to end its payload")
        wait_until(lambda: "hangs" in wait.log.read_text(), PATIENCE, "`wait` to say why")
        assert (is_running(patient), wait.poll(), cancel.poll()) == (True, None, None)
    pilotage.write("gate", "")
    assert (wait.wait(PATIENCE), cancel.wait(PATIENCE)) == (0, 0)
    jobs = pilotage.wait_for("1-3", "Done", "Failed", "Killed")
    assert list(map(outcomes, jobs)) == [["timed_out"], ["cancelled"], ["succeeded"]]
    assert [each["state"] for each in pilotage.pilots()] == ["active"]


def test_ctrl_c_during_a_hang_ends_the_run_and_leaves_no_scratch(pilotage):
    faults, scratch = SlowFs(pilotage.state), pilotage.folder / "scratch"
    run = pilotage.start("run", "--scratch", scratch, "--", "sh", "-c", CHATTER, "pid", env=faults.env)
    payload = pid_in(pilotage, "pid")
    with faults.hang():
        wait_until(lambda: any(".seg" in path for _, path in faults.hits()), PATIENCE, "the output to hang")
        run.send_signal(signal.SIGINT)
        wait_until(lambda: not is_running(payload), PATIENCE, "the payload to end")
        wait_until(lambda: not any(scratch.iterdir()), PATIENCE, "its scratch to go")
        assert run.poll() is None
        run.send_signal(signal.SIGINT)
        assert run.wait(PATIENCE) == 130
    assert "stopped by SIGINT" in run.log.read_text() and "hangs" in run.log.read_text()
