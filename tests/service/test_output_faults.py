"""A file system that fails or hangs under a real pilot's output."""

import errno
import os

import pytest

from commands import PATIENCE
from pilotage.harness.enclosure import is_running
from slow_fs import SlowFs
from waiting import wait_until

LINES = "".join(f"{number}\n" for number in range(1, 30_001))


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
def test_a_job_is_not_done_until_its_output_is_safe(pilotage, faults, call, code):
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 2, env=faults.env)
    with faults.fail(call, ".seg", code), faults.fail(call, "named.out", code):
        pilotage.submit("--", "seq", 30_000)
        pilotage.submit("--stdout", "named.out", "--", "seq", 30_000)
        wait_until(lambda: len({path for _, path in faults.hits()}) == 2, PATIENCE, "both to meet the fault")
        cause = os.strerror(code)[1:]
        wait_until(lambda: cause in pilotage("why", 1).stdout, PATIENCE, "`why` to name the error")
        assert "Done" not in pilotage.states()
        for path in (pilotage.folder / "named.out", *pilotage.state.glob("output/*.seg")):
            os.truncate(path, 0)  # NFS drops what it had accepted.
    assert list(map(outcomes, pilotage.wait_for("1-2", "Done"))) == [["succeeded"]] * 2
    assert pilotage("logs", 1).stdout == (pilotage.folder / "named.out").read_text() == LINES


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
    chatter = "echo $$ > .$0; mv .$0 $0; until [ -e gate ]; do echo still here; sleep 0.1; done"
    with faults.hang():
        pilotage.submit("--time", "7s", "--", "sh", "-c", chatter, "limited")
        pilotage.submit("--", "sh", "-c", chatter, "cancelled")
        pilotage.submit("--at-most-once", "--", "sh", "-c", chatter, "patient")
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
