"""What needs no job to run: help, bad input, the plan."""

import os
import shlex
import subprocess
import sys

import pytest

from commands import COMMAND
from pilotage import Client, InputError, __version__
from pilotage.cli import command_table as commands
from pilotage.cli.commands.run import run
from pilotage.inputs.options.job_options import OPTION_KEYS


def every_command():
    for name in commands.COMMANDS:
        command = commands.pilotage.get_command(None, name)
        yield name, command
        for inner, subcommand in getattr(command, "commands", {}).items():
            yield f"{name} {inner}", subcommand


@pytest.mark.parametrize("name", dict(every_command()))
def test_help_has_an_example(name, capsys):
    assert commands.dispatch([*name.split(), "--help"]) == 0
    assert f"pilotage {name}" in capsys.readouterr().out.partition("Example")[2]


def test_every_job_option_is_a_flag():
    assert {f"--{key.replace('_', '-')}" for key in OPTION_KEYS} <= {
        flag for each in run.params for flag in each.opts
    }


def test_version_and_overview(pilotage):
    assert pilotage("--version").stdout == f"pilotage {__version__}\n"
    assert "Commands:" in pilotage(exit_code=2).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rnu ok.txt", "did you mean 'run'"),
        ("run gone.txt", "cannot read gone.txt"),
        ("run empty.txt", "is empty"),
        ("submit binary.txt", "binary"),
        ("run ok.txt --no-such-flag", "--no-such-flag"),
        ("run ok.txt --min-time 90", "--min-time: the duration '90' is ambiguous"),
        ("run ok.txt --grace soon", "--grace:"),
        ("run ok.txt -j 0", "-j"),
        ("run ok.txt --config gone.toml", "gone.toml"),
        ("run ok.txt --dir ok.txt", "ok.txt"),
        ("run echo hello", "with -- before it"),
        ("run ok.txt -- true", "not both"),
        ("run --", "the command is empty"),
        ("run --array 3-1 -- true", "--array:"),
        ("run --array 1 --array 2 -- true", "--array is given twice"),
        ("run --cpus 2", "no WORK"),
        ("submit", "WORK is missing"),
        ("cancel", "say which jobs"),
        ("jobs --state Finished", "no state 'Finished'"),
        ("jobs --json --csv", "only one"),
        ("wait --timeout 5", "--timeout:"),
        ("show all", "not the number of one job"),
        ("fleet add --partition x", "go after --"),
    ],
)
def test_bad_input_exits_2_with_nothing_submitted(pilotage, line, cause):
    for name, content in {"ok.txt": "true", "empty.txt": "", "binary.txt": "a\0\0b"}.items():
        pilotage.write(name, content)
    result = pilotage(*shlex.split(line), exit_code=2)
    assert cause in result.stderr
    assert (result.stdout, pilotage.state.exists()) == ("", False)


def test_a_message_cannot_drive_the_terminal_or_trip_on_a_locale(pilotage):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for arguments in (["run", b"\x1b[2J\xff\xc3\xa9"], [b"--\x1b[2J\xff"]):
        said = pilotage(*arguments, exit_code=2, env=env).stderr
        assert "\\x1b[2J" in said and "\x1b" not in said


def test_a_deleted_working_folder_is_named(tmp_path):
    script = 'mkdir gone && cd gone && rmdir ../gone && exec "$@" run -- true'
    result = subprocess.run(
        ["bash", "-c", script, "-", *COMMAND], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, "folder" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_a_dry_run_shows_the_plan_and_creates_nothing(pilotage):
    text = "jobs:\n  b: {run: 'ana {index}', array: 1-100, after: a, cpus: 4}\n  a: [prep, x y]\n"
    plan = pilotage("run", pilotage.write("w.yaml", text), "--dry-run").stdout
    assert "a: prep 'x y'\n\nb: 100 jobs, each with 4 CPUs, after a\n  b[1]: ana 1\n" in plan
    assert os.listdir(pilotage.folder) == ["w.yaml"]
    assert "ana 3" not in pilotage("run", "w.yaml", "--dry-run", "--limit", 3).stdout


def test_submit_shows_a_product_and_queues_nothing(pilotage):
    work = "--array", "5-6%3", "--param", "n=1..2", "--after-any", "4", "--", "sim", "{n}", "{index}"
    pilotage("submit", "--array", "1-4", "--", "true")
    lines = pilotage("submit", "--dry-run", *work).stdout.splitlines()
    assert lines[1:4] == ["At most 3 at once.", "", "4 jobs, each with 1 CPU, after IDs 4, even if they fail"]
    assert lines[4:] == ["  sim 1 5", "  sim 1 6", "  sim 2 5", "  sim 2 6"]
    assert len(pilotage("jobs", "--json").stdout.splitlines()) == 4


@pytest.mark.parametrize("queued", [0, 1])
def test_a_dry_run_refuses_to_wait_for_a_job_that_does_not_exist(pilotage, queued):
    client = Client(pilotage.folder / ".pilotage")
    for _ in range(queued):
        client.submit("true")
    script = pilotage.write("job.sbatch", "#!/bin/sh\n#SBATCH --dependency=afterok:77\ntrue\n")
    for work, cause in (
        (("--after", "1-2", "--", "true"), f"--after names job {queued + 1}, which does not exist"),
        (("--after-any", "7", "--", "true"), "--after-any names job 7, which does not exist"),
        ((str(pilotage.folder / script),), "afterok:77 names no job"),
    ):
        with pytest.raises(InputError, match=cause):
            commands.dispatch(["submit", "--dir", str(client.dir), "--dry-run", *work])
    assert client.dir.exists() == bool(queued)


def test_a_closed_pipe_ends_a_command_quietly(pilotage):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert pilotage("run", "--dry-run", "--", "true", stdout=pipe, exit_code=141).stderr == ""


def test_a_full_disk_under_stdout_is_named(pilotage):
    with open("/dev/full", "w") as full:
        assert "No space" in pilotage("run", "--dry-run", "--", "true", stdout=full, exit_code=3).stderr


def test_status_loads_only_what_it_needs(pilotage):
    pilotage.submit("--", "true")
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], "status"]
    log = subprocess.run(arguments, cwd=pilotage.folder, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pilotage.client" in loaded
    assert not loaded & {"rich", "yaml", "csv", "tomllib", "pilotage.inputs.work", "pilotage.run.command"}


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ("plan -- wc -l < list", True),
        ("plan tasks < list", True),
        ("plan - < tasks && plan --each /dev/stdin -- echo {} < list", False),
        ("while read -r each; do plan -- echo $each || exit; done < list", False),
    ],
)
def test_a_file_on_stdin_that_no_job_would_get_is_refused(tmp_path, line, is_refused):
    (tmp_path / "list").write_text("a\n")
    (tmp_path / "tasks").write_text("true\n")
    script = line.replace("plan", f"{shlex.join(COMMAND)} run --dry-run") + "; exit"
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "jobs get no stdin" in done.stderr) == (2 * is_refused, is_refused)
