"""Several runs in one state folder."""

import os
import signal
import subprocess
from unittest.mock import Mock

from histories import histories
from pilotage import Client
from pilotage.inputs.work import file_work
from pilotage.run.command import run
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
    assert "waits for 1 job that its own pilots will not run. Job 2 is" in second.log.read_text()


def test_a_run_prints_a_job_that_another_pilot_finished_at_once(here, monkeypatch):
    here.start_matcher()
    here.start_pilot()
    submit = Client.submit_work

    def submit_and_dawdle(client, *args, **keywords):
        submission = submit(client, *args, **keywords)
        client.wait(timeout=60)
        return submission

    monkeypatch.setattr(Client, "submit_work", submit_and_dawdle)
    observer = Mock()
    with Client(here.folder / ".pilotage") as client:
        work = file_work(str(here.folder / here.write("tasks", "echo quick\n")), client._options({}))
        assert run(client, work, observer).exit_code == 0
    observer.output.assert_called_once_with(b"quick\n", False)


def test_a_run_whose_state_folder_is_removed_fails_and_says_so(here):
    first = start_run(here, "first", here.write("a", GATED))
    here.wait_until_up(1)
    (here.folder / ".pilotage").rename(here.folder / "gone")
    assert first.wait(60) == 3
    assert "was removed or replaced, and its jobs with it" in first.log.read_text()
    assert not (here.folder / ".pilotage/store.db").exists()
    assert "nothing has been submitted" in here("wait", exit_code=2).stderr
    assert "Nothing has been submitted" in here("status").stderr
