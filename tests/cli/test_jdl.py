"""`pilotage run job.jdl`."""

import os
import tarfile
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "configs/examples/job.jdl"


@pytest.fixture
def run(pilotage):
    def run_jdl(text, *flags, **options):
        return pilotage("run", pilotage.write("job.jdl", text), "-j", 2, *flags, **options)

    return run_jdl


def returned(pilotage):
    folder = pilotage.folder / "job.output"
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_example_runs_and_resumes(pilotage):
    assert "bash command is on 1 lines" in pilotage("run", EXAMPLE).stdout
    assert returned(pilotage)["2/count.txt"] == "1\n"
    assert pilotage.job(2)["params"] == {"Parameter": "bash command"}
    assert "kept 3 jobs" in pilotage("run", EXAMPLE).stderr
    assert sorted(os.listdir(pilotage.folder / "job.output")) == ["1", "2", "3"]


def test_a_job_works_on_copies_in_a_private_folder(pilotage, run):
    (pilotage.folder / "data").mkdir()
    pilotage.write("data/deep", "deep\n")
    pilotage.write("my $(in) *.txt", "input\n")
    with tarfile.open(pilotage.folder / "packed.tar.gz", "w:gz") as archive:
        archive.add(pilotage.folder / "data/deep", "unpacked")
    script = """#!/bin/sh
        cat my\\ *.txt data/deep unpacked; echo spoilt | tee my\\ *.txt > data/deep
        echo "$JOBID $DIRAC_JOB_PROCESSORS $GREETING $1 [$JDL_INPUTS]"; ls job.jdl 2>/dev/null
        pwd > where.log
        mkdir a b; echo 1 > a/x; echo 2 > b/x; echo 3 > '[y] z'; echo 4 > unlisted; echo oops >&2"""
    pilotage.write("run me.sh", script)
    done = run("""Executable = "run me.sh"; Arguments = "'a;b[0]'"; NumberOfProcessors = 2;
        InputSandbox = {"run me.sh", "my $(in) *.txt", "data/", "packed.tar.gz"};
        ExecutionEnvironment = "GREETING=good%20day"; StdOutput = "logs/%j.out";
        OutputSandbox = {"logs/*", "*/x", "[y] z", "*.log", "data", "absent"};""")

    assert done.stdout == "input\ndeep\ndeep\n1 2 good day a;b[0] []\n"
    assert "oops\npilotage: nothing matches absent of OutputSandbox\n" in done.stderr
    files = returned(pilotage)
    assert not os.path.exists(files.pop("1/where.log").strip())
    assert files.pop("1/data.tar")
    assert files == {"1/logs/1.out": done.stdout, "1/a/x": "1\n", "1/b/x": "2\n", "1/[y] z": "3\n"}
    with tarfile.open(pilotage.folder / "job.output/1/data.tar") as archive:
        assert archive.extractfile("data/deep").read() == b"spoilt\n"
    assert (pilotage.folder / "data/deep").read_text() == "deep\n"
    assert not os.access(pilotage.folder / "run me.sh", os.X_OK)


def test_path_comes_before_the_sandbox_and_variables_are_expanded(pilotage, run):
    pilotage.write("uname", "echo from the sandbox")
    text = """Parameters = {uname, ./uname, $TOOLS/uname}; Executable = %s; InputSandbox = uname;"""
    lines = run(text, "--setup", "export TOOLS=/bin").stdout.splitlines()
    assert sorted(lines) == ["Linux", "Linux", "from the sandbox"]


def test_outputs_under_the_same_id_are_moved_aside(pilotage, run):
    for word in ("first", "second", "third"):
        run(f"Executable = echo; Arguments = {word}; OutputSandbox = std.out;", "--dir", word)
    expected = {"earlier/1-1/std.out": "first\n", "earlier/1-2/std.out": "second\n", "1/std.out": "third\n"}
    assert returned(pilotage) == expected


def test_outputs_come_back_however_the_job_ends(pilotage, run):
    ends = '"exit 3", "cd /; set -e; false", "exec true", "trap : EXIT", "no-such-program"'
    text = f'Parameters = {{{ends}}}; Executable = echo; Arguments = "%n > n; %s"; OutputSandbox = n;'
    assert "no-such-program: command not found" in run(text, exit_code=1).stderr
    assert [job["exit_code"] for job in pilotage.jobs()] == [3, 1, 0, 0, 127]
    assert returned(pilotage) == {f"{number + 1}/n": f"{number}\n" for number in range(5)}


def test_a_cancelled_job_may_save_its_work_first(pilotage):
    script = f"""trap 'sleep 0.2; echo saved > state; exit' TERM; touch {pilotage.folder}/up
        while :; do sleep 0.05; done"""
    pilotage.write("a.sh", "#!/bin/sh\n" + script)
    pilotage.write("job.jdl", "Executable = a.sh; InputSandbox = a.sh; OutputSandbox = state;")
    run = pilotage.start("run", "job.jdl", "--grace", "60s")
    pilotage.wait_for_file("up")
    pilotage("cancel", 1)
    pilotage.wait_for_file("job.output/1")
    assert (run.wait(120), returned(pilotage)) == (1, {"1/state": "saved\n"})


def test_a_job_fails_if_its_outputs_cannot_be_returned(pilotage, run):
    pilotage.write("job.output", "in the way")
    done = run("Executable = echo; OutputSandbox = std.out;", exit_code=1)
    assert "cannot return all of OutputSandbox" in done.stderr


def test_exit_222_asks_for_a_reschedule_a_bounded_number_of_times(pilotage, run):
    text = 'Parameters = {2, 99}; Executable = test; Arguments = "$PILOTAGE_ATTEMPT = %s || exit 222";'
    run(text, exit_code=1)
    once, always = pilotage.jobs()
    assert (once["state"], len(once["attempts"])) == ("Done", 2)
    assert (always["state"], len(always["attempts"]), always["exit_code"]) == ("Failed", 4, 222)
    assert "gave up after 3 reschedules" in always["reason"]

    run(text, "--max-reschedules", 1, exit_code=1)
    assert [len(job["attempts"]) for job in pilotage.jobs()] == [2, 6]


def test_grid_storage_is_refused_with_nothing_submitted(pilotage, run):
    done = run('Executable = cat;\nInputSandbox = {"LFN:/vo/a"};', exit_code=2)
    assert "job.jdl, line 2: InputSandbox: 'LFN:/vo/a'" in done.stderr
    assert not (pilotage.state / "store.db").exists()


def test_a_whole_node_job_takes_all_of_the_runs_pilot(run):
    done = run("Executable = echo; Arguments = $DIRAC_JOB_PROCESSORS; WholeNode = yes;", "-j", 7)
    assert done.stdout == "7\n"
    assert "WholeNode (read as 7 CPUs" in done.stderr


def test_sandboxes_work_in_an_image_that_has_only_busybox(pilotage, run, apptainer):
    with tarfile.open(pilotage.folder / "in.tar", "w") as archive:
        archive.add(
            pilotage.folder / pilotage.write("a.sh", "#!/bin/sh\nmkdir d; ls /usr/bin/python3"), "a.sh"
        )
    text = (
        'Executable = a.sh; Arguments = "|| echo inside"; '
        "InputSandbox = in.tar; OutputSandbox = {std.out, d};"
    )
    run(text, "--image", apptainer.image, env={"PATH": apptainer.env["PATH"]})
    files = returned(pilotage)
    assert (files["1/std.out"], sorted(files)) == ("inside\n", ["1/d.tar", "1/std.out"])
