"""`hold`, `release`, `modify` and `retry --done`, with real pilots."""

import math
import time

import pytest

from pilotage import Client, InputError
from waiting import wait_until

UNTIL_GO = "touch started; until [ -e go ]; do sleep 0.02; done"


def test_a_rerun_ends_at_once_if_what_is_left_was_held_before(pilotage):
    pilotage.write("tasks.txt", "echo one\necho two\n")
    pilotage("submit", "tasks.txt", "--resume")
    assert pilotage("hold", 2).stdout == "Held 1 job.\n"
    first = pilotage("run", "tasks.txt", exit_code=1)
    assert (first.stdout, pilotage.states()) == ("one\n", ["Done", "Blocked"])
    assert "nothing can start until `pilotage release`, with 1 job left" in first.stderr
    with Client(pilotage.state) as client:
        assert client.release("all") == 1
    assert pilotage("run", "tasks.txt").stdout == "one\ntwo\n"


def test_a_run_waits_for_the_release_of_what_was_held_meanwhile(pilotage):
    pilotage.write("tasks.txt", f"{UNTIL_GO}\necho two\n")
    run = pilotage.start("run", "tasks.txt", "-j", 1)
    pilotage.wait_for_file("started")
    with Client(pilotage.state) as client:
        assert client.hold("all") == 2
        pilotage.write("go", "")
        wait_until(lambda: "All that is left of this run is held" in run.log.read_text())
        client.release(2)
    assert run.wait(60) == 0


def test_a_running_job_outlives_its_first_time_limit_and_a_slip_is_refused(pilotage):
    pilotage.write("tasks.txt", f"{UNTIL_GO}\necho two\n")
    run = pilotage.start("run", "tasks.txt", "-j", 1, "--time", "4s")
    pilotage.wait_for_file("started")
    with Client(pilotage.state) as client:
        assert client.modify(1, time="1m") == 1
        wait_until(lambda: time.time() - (client.job(1).attempts[0].started_at or math.inf) > 4.5)
        # Only a run that has said that all its pilots have joined can be known not to fit a job.
        with pytest.raises(InputError, match="job 2 is left as it is, since no pilot of its run could fit"):
            client.modify(2, gpus=99)
    pilotage.write("go", "")
    assert run.wait(60) == 0


def test_a_job_that_was_redone_is_kept_by_the_next_run_and_a_replaced_one_is_not_redone(pilotage):
    pilotage.write("in.txt", "old\n")
    pilotage.write("tasks.txt", "cat in.txt; echo >> $PILOTAGE_JOB_ID.runs\n")
    pilotage("run", "tasks.txt")
    pilotage.write("in.txt", "newer\n")
    pilotage("run", "tasks.txt", "--redo")
    assert "With --done" in pilotage("retry", 2).stderr
    assert pilotage("retry", "all", "--done").stdout == "Queued 1 job again.\n"
    assert [pilotage("run", "tasks.txt").stdout for _ in range(2)] == ["newer\n"] * 2
    assert [(pilotage.folder / f"{job}.runs").read_text() for job in (1, 2)] == ["\n", "\n\n"]
