"""`pilotage run` on this machine, from the command line to the result."""

import hashlib
import json
import os
import re
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from commands import COMMAND

EXAMPLES = Path(__file__).resolve().parents[2] / "configs/examples"


def lines_of(pilotage, name):
    return (pilotage.folder / name).read_text().split()


def test_the_example_list_runs(pilotage):
    result = pilotage("run", EXAMPLES / "tasks.txt")
    assert "primes up to 10000: 1229" in result.stdout.splitlines()
    assert re.fullmatch(r"5 jobs in \S+: 5 Done\.\n", result.stderr)


def test_the_example_workflow_runs_in_order(pilotage):
    printed = pilotage("run", EXAMPLES / "workflow.yaml", "-j", 2).stdout
    assert "training with 2 workers" in printed
    jobs = {job["name"]: job["attempts"][-1] for job in pilotage.jobs()}
    for first, then in (("prepare", "simulate[3]"), ("simulate[3]", "analyse[3]"), ("train", "tidy")):
        assert jobs[first]["ended_at"] <= jobs[then]["started_at"]


def test_ten_thousand_jobs_each_run_exactly_once(pilotage):
    printed = pilotage("run", "--array", "1-10000", "-j", 2, "--", "echo", "{index}").stdout
    assert sorted(map(int, printed.split())) == list(range(1, 10_001))
    jobs = pilotage.jobs()
    # On a busy machine a pilot may hand back a prefetched job, which it has not started.
    runs = [[each for each in job["attempts"] if each["outcome"] != "returned"] for job in jobs]
    assert [(job["id"], job["state"], len(ran)) for job, ran in zip(jobs, runs, strict=True)] == [
        (number, "Done", 1) for number in range(1, 10_001)
    ]


def test_jobs_that_end_out_of_order_keep_their_own_results(pilotage):
    tasks = [
        f"until test -e {n + 1}; do sleep 0.02; done; echo out{n}; echo err{n} >&2; touch {n}; exit {n - 1}"
        for n in (1, 2, 3)
    ]
    pilotage.write("4", "")
    result = pilotage("run", "-", "-j", 3, input="\n".join(tasks), exit_code=1)
    assert sorted(result.stdout.split()) == ["out1", "out2", "out3"]
    assert [(job["state"], job["exit_code"]) for job in pilotage.jobs()] == [
        ("Done", 0),
        ("Failed", 1),
        ("Failed", 2),
    ]
    assert pilotage("logs", "all").stdout == "out1\nout2\nout3\n"
    assert pilotage("logs", 2, "--stderr").stdout == "err2\n"


def test_a_program_that_cannot_be_executed_is_rescheduled_and_then_fails(pilotage):
    program = "./" + pilotage.write("not-executable", "true")
    said = pilotage("run", "--max-reschedules", 2, "--", program, exit_code=1).stderr
    job = pilotage.job(1)
    assert (job["state"], [each["outcome"] for each in job["attempts"]]) == ("Failed", ["launch_failed"] * 3)
    assert "not-executable" in job["reason"] and job["reason"] in said


def test_a_job_that_can_never_fit_fails_with_the_reason(pilotage):
    assert "CPU" in pilotage("run", "-j", 1, "--cpus", 2, "--", "true", exit_code=1).stderr
    assert pilotage.job(1)["attempts"] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_resumes_without_done_or_deleted_lines(pilotage, number):
    done, deleted, last = (f"echo {word} >> ran" for word in ("done", "deleted", "last"))
    slow = "test -e again || { touch started; sleep 600; }; echo slow >> ran"
    pilotage.write("tasks.txt", f"{done}\n{slow}\n{deleted}\n{last}")
    run = pilotage.start("run", "tasks.txt", "-j", 1)
    pilotage.wait_for_file("started")
    os.killpg(run.pid, number)
    assert run.wait(60) == 128 + number
    assert "again to resume" in run.log.read_text()
    assert pilotage.states() == ["Done", "Waiting", "Waiting", "Waiting"]

    pilotage.write("again", "")
    pilotage.write("tasks.txt", f"{done}\n{slow}\n{last}")
    said = pilotage("run", "tasks.txt", "-j", 1, env={"NEW_SINCE": "1"}).stderr
    assert "kept 1 job" in said and "NEW_SINCE" in said
    assert sorted(lines_of(pilotage, "ran")) == ["done", "last", "slow"]
    assert pilotage.states() == ["Done", "Done", "Killed", "Done"]


def test_limit_tries_the_first_jobs_and_fresh_runs_all_again(pilotage):
    work = ("--array", "1-4", "--", "echo", "{index}")
    assert sorted(pilotage("run", "--limit", 2, *work).stdout.split()) == ["1", "2"]
    for kept in ("kept 2 jobs already Done, 2 to run", "kept 4 jobs already Done, 0 to run"):
        resumed = pilotage("run", *work)
        assert kept in resumed.stderr and sorted(resumed.stdout.split()) == ["1", "2", "3", "4"]
    assert len(pilotage("run", "--fresh", *work).stdout.split()) == 4
    assert [len(job["attempts"]) for job in pilotage.jobs()] == [1] * 8


def test_a_bare_command_always_runs_and_quiet_keeps_its_output(pilotage):
    assert pilotage("run", "--", "printf", "%s", "$HOME; --quiet").stdout == "$HOME; --quiet"
    assert pilotage("run", "--quiet", "--", "printf", "%s", "$HOME; --quiet").stdout == ""
    assert pilotage("logs", 2).stdout == "$HOME; --quiet"


def test_with_no_work_it_runs_what_is_queued(pilotage):
    pilotage.submit("--", "echo", "low")
    pilotage.submit("--priority", 5, "--", "echo", "high")
    pilotage.submit("--after", "all", "--priority", 9, "--", "echo", "last")
    assert pilotage("run", "-j", 1).stdout.split() == ["high", "low", "last"]
    assert "no jobs" in pilotage("run").stderr


def test_each_table_and_param_fill_in_their_values(pilotage):
    each = pilotage.write("files", "in/a b.txt\n")
    assert (
        pilotage("run", "--each", each, "--", "echo", "{}|{stem}|{name}").stdout == "in/a b.txt|a b|a b.txt\n"
    )
    table = pilotage.write("t.csv", "Sample;n\n$(touch x);2\n")
    script = 'echo "$sample $PILOTAGE_CPUS"'
    assert (
        pilotage("run", "-j", 2, "--table", table, "--cpus", "{n}", "--", "bash", "-c", script).stdout
        == "$(touch x) 2\n"
    )
    assert pilotage.job(2)["params"] == {"Sample": "$(touch x)", "n": "2"}
    printed = pilotage("run", "--param", "a=1,2", "--param", "b=x", "--", "echo", "{a}{b}").stdout
    assert sorted(printed.split()) == ["1x", "2x"]


def test_the_setting_options_reach_the_job(pilotage):
    (pilotage.folder / "in").mkdir()
    options = ["--name", "n{index}", "--env", "A={id}.{attempt}", "--cwd", "in", "--setup", "export B=set"]
    options += ["--stdout", "{index}.out", "--stderr", "none", "--pipefail", "--scratch", "scratch"]
    (pilotage.folder / "scratch").mkdir()
    pilotage("run", "-", *options, input="echo $A $B $TMPDIR; echo lost >&2; false | true", exit_code=1)
    a, b, scratch = lines_of(pilotage, "in/1.out")
    assert (a, b, Path(scratch).is_relative_to(pilotage.folder / "scratch")) == ("1.1", "set", True)
    assert (pilotage.job(1)["name"], pilotage("logs", 1, "--stderr").stdout) == ("n1", "")


def test_the_failure_options_reach_the_matcher(pilotage):
    script = "echo try $PILOTAGE_ATTEMPT; exit $((PILOTAGE_ATTEMPT == 1 ? 75 : 3 - PILOTAGE_ATTEMPT))"
    pilotage("run", "--requeue-on-exit", 75, "--retries", 1, "--", "bash", "-c", script)
    assert [each["outcome"] for each in pilotage.job(1)["attempts"]] == ["interrupted", "failed", "succeeded"]
    assert pilotage("logs", 1, "--attempt", 2).stdout == "try 2\n"
    pilotage("run", "--array", "1-20", "--max-failures", 2, "--max-running", 1, "--", "false", exit_code=1)
    assert sum(bool(job["attempts"]) for job in pilotage.jobs("--batch", 2)) == 2
    pilotage("run", "--time", "0.2s", "--grace", "0", "--", "sleep", 600, exit_code=1)
    assert pilotage.job(22)["attempts"][0]["outcome"] == "timed_out"


def test_a_run_whose_time_is_too_short_exits_5(pilotage):
    assert (
        "time"
        in pilotage("run", "--walltime", "2s", "--grace", "0.1s", "--", "sleep", 600, exit_code=5).stderr
    )
    assert pilotage.states() == ["Waiting"]


def test_a_job_gets_exactly_the_callers_environment(tmp_path):
    given = {b"PATH": os.environb[b"PATH"], b"ODD": b"a\nb\xff", b"PILOTAGE_CONFIG_HOST": b"127.0.0.1"}
    printed = subprocess.check_output([*COMMAND, "run", "--", "env", "-0"], env=given, cwd=tmp_path)
    got = dict(entry.split(b"=", 1) for entry in printed.split(b"\0")[:-1])
    added = {name for name in got.keys() - given.keys() if not name.startswith(b"PILOTAGE_")}
    assert given.items() <= got.items()
    assert added <= {b"TMPDIR", b"OMP_NUM_THREADS", b"PWD"} | {name for name in added if b"VISIBLE" in name}


def test_exported_bash_functions_work(pilotage):
    env = {"BASH_FUNC_module%%": '() { echo "module $*"; }'}
    assert pilotage("run", "-", input="module load gcc && true", env=env).stdout == "module load gcc\n"


def test_only_the_owner_can_read_the_state_folder(pilotage):
    pilotage("run", "--", "echo", "private", umask=0)
    paths = [pilotage.state, *pilotage.state.rglob("*")]
    assert len(paths) > 3
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_bytes_that_are_not_utf8_arrive_intact_in_any_locale(pilotage):
    folder, env = b"caf\xe9", {"LC_ALL": "C", "PYTHONUTF8": "0"}
    os.mkdir(os.fsencode(pilotage.folder) + b"/" + folder)
    script = b'printf "%s %s %s" "$0" "$V" "${PWD##*/}"'
    options = ("--cwd", folder, "--env", b"V=\xfe", "--name", b"\x1b[2J\xfd\xc3\xa9")
    printed = pilotage("run", *options, "--", "bash", "-c", script, b"\xff", text=False, env=env).stdout
    assert printed == b"\xff \xfe caf\xe9" == pilotage("logs", 1, text=False).stdout
    assert os.fsencode(json.loads(pilotage("show", 1, "--json").stdout)["cwd"]).endswith(folder)
    for command in ("jobs", "jobs --csv", "show 1", "batches"):
        shown = pilotage(*command.split(), text=False, env=env).stdout
        assert b"\\xff" in shown and b"\x1b" not in shown


def test_a_gigabyte_of_output_is_kept_and_grows_no_process(pilotage):
    size = 2**30
    run = pilotage.start("run", "--", "head", "-c", size, "/dev/zero", stdout=subprocess.PIPE)
    printed = sum(map(len, iter(lambda: run.stdout.read(2**20), b"")))
    _, status, usage = os.wait4(run.pid, 0)
    assert (status, printed) == (0, size)
    # ru_maxrss covers the processes that the run reaped, and starts at the size of this one.
    assert usage.ru_maxrss * 1024 < size / 2
    pilotage("forget", 1)
    assert sum(path.stat().st_blocks * 512 for path in pilotage.state.rglob("*")) < size / 10


def test_binary_output_is_kept_byte_for_byte(pilotage):
    data = hashlib.shake_128().digest(3_000_000)
    result = pilotage("run", "--", "cat", pilotage.write("data", data), text=False)
    assert result.stdout == data == pilotage("logs", 1, text=False).stdout


def test_a_closed_pipe_stops_the_run(pilotage):
    run = pilotage.start("run", "--array", "1-10000000", "--", "echo", "x", stdout=subprocess.PIPE)
    assert run.stdout.readline() == b"x\n"
    run.stdout.close()
    assert run.wait(60) == 141
    assert "Traceback" not in run.log.read_text()


def test_the_summary_groups_failures_and_says_how_to_see_more(pilotage):
    tasks = "true\n" + "seq 100 >&2; printf 'bad \\033[2J' >&2; exit 3\n" * 2 + "kill -SEGV $$\n"
    said = pilotage("run", "-", "--quiet", "--dir", "my state", input=tasks, exit_code=1).stderr
    assert "1 Done, 3 Failed" in said
    assert re.search(r"2 Failed: .*3.* \(jobs 2, 3\)", said) and re.search(r"1 Failed: .*SEGV", said)
    assert "| 100\n    | bad \\x1b[2J\n" in said and "| 50\n" not in said
    assert "pilotage logs 2 --stderr --dir 'my state'\n" in said


def test_the_summary_says_when_far_more_was_asked_for_than_used(pilotage):
    said = pilotage("run", "-j", 4, "--cpus", 4, "--mem", "1G", "--no-pin", "--", "sleep", 1).stderr
    assert "lower --cpus" in said and "lower --mem" in said
