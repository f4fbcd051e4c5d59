"""What a line means, from the command line to the process."""

from commands import Pilotage


def test_a_hidden_failure_fails_the_job_unless_the_old_rule_is_asked_for(pilotage):
    line = "sh -c 'exit 3' | gzip > out.gz && echo next"
    for flags, code, output in (([], 1, "next\n"), (["--pipefail"], 1, ""), (["--no-pipefail"], 0, "next\n")):
        done = pilotage("run", "--fresh", *flags, "-", input=line, exit_code=code)
        assert done.stdout == output
    assert pilotage.job(1)["reason"] == "sh, in a pipeline: exit code 3"


def test_a_script_for_a_terminal_runs_as_a_task_list(pilotage):
    lines = "(sleep 0.3; echo a > a) &\necho b > b &\nwait\ncat a b; sleep 100 & true\n"
    assert pilotage("run", "-j", 2, "-", input=lines).stdout == "a\nb\n"


def test_a_value_in_a_script_runs_nothing(pilotage):
    done = pilotage("run", "--each", "-", "--", "bash", "-c", 'echo {} "{}" | cat', input="$(touch x)  *")
    assert (done.stdout, list(pilotage.folder.glob("x"))) == ("$(touch x)  * $(touch x)  *\n", [])


def test_listed_commands_keep_their_folder_variables_and_output(pilotage, tmp_path_factory):
    folder = pilotage.folder / "my data"
    folder.mkdir()
    (folder / "sim").write_text('echo "$PILOTAGE_INDEX $MODE $n $SET ${PWD##*/}"')
    options = ["--cwd", folder, "--env", "MODE=it's", "--setup", "export SET=up", "--stdout", "out/{index}"]
    pilotage.submit("--param", "n=a,b", *options, "--", "sh", "sim")
    pilotage.submit("--array", "7", *options, "--", "sh", "sim")
    listed = pilotage("jobs", "2-3", "--commands").stdout
    with Pilotage(tmp_path_factory.mktemp("again")) as again:
        again("run", "-", input=listed)
    made = {path.name: path.read_text() for path in (folder / "out").iterdir()}
    assert made == {"2": "2 it's b up my data\n", "7": "7 it's  up my data\n"}
