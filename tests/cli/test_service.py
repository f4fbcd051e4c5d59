"""A matcher and pilots that the user starts, and the commands that work on their queue."""

import csv
import json
import os
import signal
import subprocess
from contextlib import closing

import pytest

from commands import Pilotage
from pilotage.harness.processes import is_running
from pilotage.store.db import database
from waiting import wait_until

HELD = ("--", "bash", "-c", "echo before; until test -e go; do sleep 0.05; done; echo after")


def test_a_detached_matcher_starts_once_and_stops(pilotage):
    pilotage("matcher", "start", "--detach", "--pilot-timeout", "1m")
    matcher = pilotage.status()["matcher"]
    assert matcher["alive"] and f"pid {matcher['pid']}" in pilotage("status").stdout
    assert str(matcher["pid"]) in pilotage("matcher", "start", exit_code=3).stderr
    pilotage("matcher", "stop")
    assert not pilotage.status()["matcher"]["alive"]
    assert "No matcher" in pilotage("matcher", "stop").stderr


def test_a_pilot_offers_what_it_is_told_and_drains(pilotage):
    pilotage.start_matcher()
    config = pilotage.write("site.toml", 'cpus = 1\nmem = "2G"')
    offers = (
        "--name",
        "p",
        "--cpus",
        3,
        "--gpus",
        2,
        "--resource",
        "lic=2",
        "--tag",
        "a",
        "--config",
        config,
    )
    pilot = pilotage.start_pilot(*offers, env={"CUDA_VISIBLE_DEVICES": None})
    [listed] = pilotage.pilots()
    fields = ("name", "state", "cpus", "mem", "gpus", "resources", "tags")
    assert [listed[field] for field in fields] == ["p", "active", 3, 2 * 2**30, 2, {"lic": 2}, ["a"]]
    assert "a,lic=2" in pilotage("pilots").stdout

    needs = ("--tag", "a", "--resource", "lic=1", "--gpus", 2, "--mem", "1G")
    pilotage("submit", "--wait", *needs, "--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert pilotage("logs", 1).stdout == "0,1\n"
    pilotage.submit("--tag", "absent", "--", "true")
    assert "absent" in pilotage("why", 2).stdout
    pilotage("drain", "nobody", exit_code=2)
    pilotage("drain", "p")
    assert pilot.wait(60) == 0


def test_an_idle_pilot_leaves(pilotage):
    pilotage.start_matcher()
    script = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3"}
    said = pilotage("pilot", "--name", "p", "--idle-timeout", "0.1s", env=script).stderr
    assert "leaves 2 nodes of this allocation unused" in said and "pilot p left: it was idle" in said
    assert [pilot["state"] for pilot in pilotage.pilots()] == ["ended"]


def test_wait_and_follow_last_until_the_job_ends(pilotage):
    pilotage.start_matcher()
    pilotage.start_pilot()
    assert pilotage.submit(*HELD) == {"batch": 1, "first": 1, "last": 1}
    follower = pilotage.start("logs", 1, "--follow", stdout=subprocess.PIPE)
    assert follower.stdout.readline() == b"before\n"
    pilotage("wait", 1, "--timeout", "0.1s", exit_code=4)
    pilotage.write("go", "")
    pilotage("wait")
    assert (follower.stdout.read(), follower.wait(60)) == (b"after\n", 0)


def test_cancel_and_retry(pilotage):
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 2)
    pilotage.submit(*HELD)
    pilotage.submit("--after", 1, "--", "true")
    pilotage.wait_for(1, "Running")
    assert "1 job" in pilotage("cancel", "--state", "running").stdout
    assert "1 Killed, 1 Skipped" in pilotage("wait", exit_code=1).stderr
    pilotage.write("go", "")
    pilotage("retry", 1, "--cpus", 2, "--mem", "1G", "--time", "1h")
    pilotage("wait", "all")
    assert (pilotage.job(1)["resources"], pilotage.job(1)["time"]) == ({"cpus": 2, "mem": 2**30}, 3600)
    shown = pilotage("show", 1).stdout
    assert "cancelled" in shown and "succeeded" in shown


def test_ctrl_c_ends_a_command_quietly(pilotage):
    os.mkfifo(pilotage.folder / "tasks")
    command = pilotage.start("submit", "tasks")
    with open(pilotage.folder / "tasks", "w"):  # Opens once the command is reading it.
        command.send_signal(signal.SIGINT)
    assert (command.wait(60), command.log.read_text(), pilotage.state.exists()) == (130, "", False)


def test_reading_after_a_crash_says_that_running_may_be_stale(pilotage):
    matcher = pilotage.start_matcher()
    pilotage.start_pilot()
    pilotage.submit(*HELD)
    pilotage.wait_for(1, "Running")
    matcher.kill()
    matcher.wait()
    for command in ("status", "jobs", "show 1", "batches", "pilots"):
        assert "stale" in pilotage(*command.split()).stderr
    assert "no matcher" in pilotage("wait", exit_code=3).stderr
    pilotage.write("go", "")
    pilotage.start_matcher()
    wait_until(lambda: pilotage.status()["jobs"]["Done"] == 1, 60)


def test_a_cancel_with_no_matcher_ends_the_payload(pilotage):
    pilotage.start_matcher()
    pilotage.start_pilot()
    pilotage.submit("--", "sh", "-c", "echo $$ > .pid; mv .pid pid; exec sleep 1000")
    pilotage.wait_for(1, "Running")
    wait_until((pilotage.folder / "pid").exists, 60)
    pilotage("matcher", "stop")
    pilotage("cancel", 1)
    wait_until(lambda: not is_running(int((pilotage.folder / "pid").read_text())), 60)


def test_the_queue_can_be_changed_with_no_matcher(pilotage):
    tasks = pilotage.write("tasks.txt", "true\nfalse\n")
    assert pilotage("submit", tasks, "--at-most-once").stdout == "Batch 1: 2 jobs, IDs 1-2\n"
    assert pilotage.submit(tasks) == {"batch": 2, "first": 3, "last": 4}
    assert pilotage.submit(tasks, "--resume") == {"batch": 3, "first": 3, "last": 4}
    pilotage("forget", 1, exit_code=2)
    pilotage("cancel", 1, 2)
    assert pilotage.records("batches")[0]["jobs"]["Killed"] == 2
    pilotage("forget", 1)
    assert [job["id"] for job in pilotage.jobs()] == [3, 4]
    assert "no job" in pilotage("show", 1, exit_code=2).stderr
    assert not pilotage.status()["matcher"]["alive"]


def test_the_state_folder_comes_from_the_flag_then_the_variable(pilotage):
    pilotage("submit", "--", "true", env={"PILOTAGE_DIR": "a"})
    pilotage("submit", "--array", "1-2", "--dir", "b", "--", "true", env={"PILOTAGE_DIR": "a"})
    assert [len(pilotage.jobs("--dir", name)) for name in "ab"] == [1, 2]
    assert not pilotage.state.exists()


def test_csv_cells_cannot_run_as_formulas(pilotage):
    pilotage.submit("--name", "=1+1", "--param", "x=@a", "--", "-cmd;=2", "{x}")
    [row] = csv.DictReader(pilotage("jobs", "--csv").stdout.splitlines())
    assert (row["id"], row["state"], row["name"], row["params"]) == ("1", "Waiting", "'=1+1", '{"x": "@a"}')
    assert row["command"] == "'-cmd;'=2' @a"


def test_commands_print_as_a_task_list_that_runs_the_same(pilotage, tmp_path_factory):
    pilotage.submit("--", "printf", "%s|", "two\nlines", "it's \\", b"\xff")
    pilotage("submit", "-", input="echo plain | cat")
    listed = pilotage("jobs", "--commands").stdout
    assert listed.splitlines()[1:] == ["echo plain | cat"]
    with Pilotage(tmp_path_factory.mktemp("again")) as again:
        again("run", "-", input=listed)
        assert again("logs", "all", text=False).stdout == b"two\nlines|it's \\|\xff|plain\n"


def test_json_is_what_the_client_gives(pilotage):
    pilotage("run", "--", "true")
    assert pilotage.records("show", 1) == pilotage.records("jobs") == pilotage.jobs() != []
    assert pilotage.records("pilots") == pilotage.pilots() != []
    assert pilotage.records("status")[0]["jobs"] == pilotage.status()["jobs"]


def test_csv_gives_the_run_time_and_parameters_that_parse(pilotage):
    pilotage("run", "--param", b"n=\xff", "--", "true", "{n}")
    [row] = csv.DictReader(pilotage("jobs", "--csv").stdout.splitlines())
    assert float(row["seconds"]) == pytest.approx(float(row["ended_at"]) - float(row["started_at"]), abs=1e-5)
    assert json.loads(row["params"]) == {"n": "\\xff"}


def test_forget_drops_the_reasons_and_pilots_that_only_its_batch_had(pilotage):
    for code in (3, 4):
        pilotage("run", "--", "sh", "-c", f"exit {code}", exit_code=1)
    kept = pilotage.records("pilots")[1:]
    pilotage("forget", 1)
    assert pilotage.records("pilots") == kept != []
    assert [job["reason"] for job in pilotage.jobs()] == ["exit code 4"]
    with closing(database.open_at_rest(store := pilotage.state / "store.db", store)) as connection:
        assert connection.execute("SELECT text FROM reasons").fetchall() == [("exit code 4",)]
