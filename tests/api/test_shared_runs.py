"""Several runs in one state folder."""

import os
import signal
import subprocess

from histories import histories
from sites import GATED
from waiting import wait_until


def start_run(here, name, tasks):
    return here.start(
        "run", "-j", 1, tasks, stdout=subprocess.PIPE, text=True, env={"PILOTAGE_CONFIG_NAME": name}
    )


def test_each_run_does_prints_and_answers_for_its_own_work_only(here):
    here("submit", "--", "echo", "queued")
    first = start_run(here, "first", here.write("a", f"{GATED}; echo a\nexit 7\n"))
    here.wait_until_up(1)
    assert here("run", here.write("b", "echo b\n")).stdout == "b\n"
    assert here.states() == ["Waiting", "Running", "Waiting", "Done"]
    here.release()
    assert (first.communicate(timeout=60)[0], first.returncode) == ("a\n", 1)
    assert here.states() == ["Waiting", "Done", "Failed", "Done"]
    here.assert_nothing_is_left()


def test_two_runs_of_the_same_work_share_its_jobs(here):
    tasks = here.write("tasks", "".join(f"{GATED}; echo {n} >> ran\n" for n in range(20)))
    runs = [start_run(here, name, tasks) for name in ("first", "second")]
    here.wait_until_up(2)
    here.release()
    assert [run.wait(60) for run in runs] == [0, 0]
    assert sorted(map(int, (here.folder / "ran").read_text().split())) == list(range(20))
    assert {job["attempts"][0]["pilot"] for job in here.jobs()} == {"first", "second"}


def test_ctrl_c_in_the_run_that_started_the_matcher_spares_the_other(here):
    first = start_run(here, "first", here.write("a", f"{GATED} # a\n"))
    here.wait_until_up(1)
    second = start_run(here, "second", here.write("b", f"{GATED} # b\n"))
    here.wait_until_up(1)
    os.killpg(first.pid, signal.SIGINT)
    assert first.wait(60) == 130
    here.release()
    assert second.wait(60) == 0
    assert histories(here) == [["interrupted"], ["succeeded"]]
    here.assert_nothing_is_left()


def test_the_survivors_restart_a_dead_matcher_and_no_job_runs_again(here):
    runs = [start_run(here, name, here.write(name, f"{GATED} # {name}\n" * 2)) for name in "abc"]
    here.wait_until_up(3)
    dead = here.status()["matcher"]["pid"]
    os.kill(dead, signal.SIGKILL)
    wait_until(lambda: (now := here.status()["matcher"])["alive"] and now["pid"] != dead, 60)
    here.release()
    assert [run.wait(60) for run in runs] == [0, 0, 0]
    assert histories(here) == [["succeeded"]] * 6
    here.assert_nothing_is_left()


def test_a_run_does_not_wait_for_ever_for_a_job_that_nobody_runs(here):
    here.submit("--", "true")
    here.submit("--after", 1, "--", "true")
    assert "job 1 must run first" in here("run", "--after", 2, "--", "true", exit_code=3).stderr
    here("run")
    assert here.states() == ["Done"] * 3


def test_a_run_waits_for_a_job_of_another_run(here):
    start_run(here, "first", here.write("a", f"{GATED}\ntrue\n"))
    here.wait_until_up(1)
    second = here.start("run", "--after", 2, "--", "true")
    wait_until(lambda: len(here.live_pilots()) == 2, 60)
    here.release()
    assert second.wait(60) == 0
    assert "must run first" not in second.log.read_text()
