"""`pilotage run` and `submit` with a batch script."""

import subprocess
import sys

import pytest

from commands import COMMAND


def lines_of(pilotage, name):
    return sorted((pilotage.folder / name).read_text().splitlines())


def test_the_copy_runs_under_its_own_interpreter_with_its_arguments(pilotage):
    pilotage.write("job", f"#!{sys.executable} -u\n#SBATCH -o logs/%x-%j\nimport sys; print(sys.argv[1:])\n")
    pilotage("submit", "job", "a b", "--", "--rate", "{index}")
    (pilotage.folder / "job").unlink()
    pilotage("run")
    (log,) = (pilotage.folder / "logs").iterdir()
    assert log.read_text() == pilotage("logs", 1).stdout == "['a b', '--rate', '{index}']\n"
    assert int(log.name.removeprefix("job-")) > 2**26
    assert pilotage.records("jobs")[0]["stdout"] == str(log)


def test_a_resume_runs_only_what_is_due(pilotage):
    def run(directives, command="./task", exit_code=0):
        body = f"echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_JOB_ID >&3\n{command} $SLURM_ARRAY_TASK_ID"
        # The resume must not see this file's name, or it would miss what the test clears from it.
        pilotage.write("job.sh", f"#!/bin/bash\n#SBATCH {directives}\nexec 3>>$(echo ran)\n{body}\n")
        pilotage.write("ran", "")
        said = pilotage("run", "job.sh", exit_code=exit_code).stderr
        return dict(map(str.split, lines_of(pilotage, "ran"))), said

    pilotage.write("task", '#!/bin/sh\necho "task $1"; [ $1 != 2 ] || [ -n "$SLURM_MEM_PER_NODE" ]\n')
    (pilotage.folder / "task").chmod(0o755)
    first, said = run("-a 1-3", exit_code=1)
    assert list(first) == ["1", "2", "3"]
    assert "| task 2" in said
    assert run("-a 1-4 --mem=200M")[0] == dict.fromkeys("24", first["1"])
    (pilotage.folder / f"slurm-{first['1']}_3.out").unlink()
    assert list(run("-a 1-4 --mem=200M")[0]) == ["3"]
    assert list(run("-a 1-4 --mem=200M", "nice ./task")[0]) == ["1", "2", "3", "4"]


def test_a_resume_sees_through_what_a_kept_job_submitted(pilotage):
    pilotage.write("job.sh", "#!/bin/sh\n#SBATCH -o out\nsbatch -o inner --wrap 'cat $(echo go)'\n")
    pilotage("run", "job.sh", exit_code=1)
    assert "pilotage retry 2" in pilotage("run", "job.sh", exit_code=1).stderr
    pilotage.write("go", "went\n")
    pilotage("retry", 2)
    assert "2 Done" in pilotage("run", "job.sh").stderr
    assert lines_of(pilotage, "inner") == ["went"]


def test_a_resume_leaves_out_what_an_earlier_attempt_submitted(pilotage):
    pilotage.write("job.sh", "#!/bin/sh\n#SBATCH -o out\nsbatch --wait --wrap 'cat $(echo go)'\n")
    pilotage("run", "job.sh", "-j", 2, exit_code=1)
    pilotage.write("go", "")
    assert "2 Done" in pilotage("run", "job.sh", "-j", 2).stderr
    said = pilotage("run", "job.sh", "-j", 2).stderr
    assert "0 to run" in said
    assert "2 Done" in said


def test_tasks_that_share_a_file_lose_no_line_and_are_kept(pilotage):
    flags = "-a 1-8 -o all.txt --open-mode=append"
    pilotage.write("job.sh", f"#!/bin/sh\n#SBATCH {flags}\nseq -f $SLURM_ARRAY_TASK_ID.%g 50\n")
    pilotage("run", "job.sh", "-j", 4)
    assert "0 to run" in pilotage("run", "job.sh").stderr
    assert lines_of(pilotage, "all.txt") == sorted(f"{a}.{b}" for a in range(1, 9) for b in range(1, 51))


def test_a_padded_time_is_told_at_once(pilotage):
    pilotage.write("job.sh", "#!/bin/sh\n#SBATCH -t 2-0 -o out\necho ran\n")
    assert "--min-time 0" in pilotage("run", "job.sh", "--walltime", "1h", exit_code=2).stderr
    assert not pilotage.state.exists()
    pilotage("run", "job.sh", "--walltime", "1h", "--min-time", 0)
    assert lines_of(pilotage, "out") == ["ran"]
    pilotage.start_matcher()
    pilotage.start_pilot("--walltime", "1h")
    assert "The jobs will wait: the script asks for 2d" in pilotage("submit", "job.sh").stderr


def test_a_least_time_that_is_too_long_is_told_too(pilotage):
    pilotage.write("job.sh", "#!/bin/sh\n#SBATCH --time-min 2-0\necho ran\n")
    assert "asks for 2d" in pilotage("run", "job.sh", "--walltime", "1h", exit_code=2).stderr


def test_logs_find_a_file_that_is_named_after_the_node_whatever_the_pilot_is_called(pilotage):
    pilotage.write("job.sh", "#!/bin/sh\n#SBATCH -o %N.out\necho ran\n")
    pilotage.start_matcher()
    pilotage.start_pilot("--name", "other")
    pilotage("submit", "--wait", "job.sh")
    assert pilotage("logs", 1).stdout == "ran\n"


def test_a_time_out_is_noted_as_by_slurm_and_a_retry_shows_its_new_size(pilotage):
    body = 'echo $SLURM_MEM_PER_NODE $SLURM_RESTART_COUNT; [ "$SLURM_RESTART_COUNT" ] || sleep 100'
    pilotage.write("job.sh", f"#!/bin/sh\n#SBATCH --mem=100 -o out --open-mode=append\n{body}\n")
    pilotage("run", "job.sh", "--time", "1s", exit_code=1)
    pilotage("retry", 1, "--mem", "200M", "--time", "1m")
    pilotage("run")
    first, second, note = [line for line in lines_of(pilotage, "out") if line != "Terminated"]
    assert (first, second) == ("100", "200 1")
    assert note.endswith("DUE TO TIME LIMIT ***")


def test_dry_run_shows_what_the_directives_mean(pilotage):
    pilotage.write("job.sh", "#!/bin/sh\n#SBATCH -a 1-9 -c 2 -t 90\ntrue\n")
    shown = pilotage("run", "job.sh", "--array", "4-5", "--dry-run").stdout
    assert "2 jobs, each with 2 CPUs, at most 1h30m" in shown
    assert "go after --" in pilotage("run", "job.sh", "--rate", 1, exit_code=2).stderr


def test_a_profile_that_exits_does_not_keep_the_script_from_running(pilotage):
    pilotage.write("job.sh", "#!/bin/bash\n#SBATCH --export=A -o out\necho $A$B$C; greet\n")
    pilotage.write(".bash_profile", "echo hello; export A=no C=c; greet() { echo hi; }; export -f greet")
    env = {"HOME": str(pilotage.folder), "A": "a", "B": "b"}
    pilotage("run", "job.sh", env=env)
    assert lines_of(pilotage, "out") == ["ac", "hi"]
    assert "0 to run" in pilotage("run", "job.sh", env=env).stderr
    pilotage.write(".bash_profile", "exit 0")
    pilotage("run", "job.sh", "--fresh", env=env, exit_code=1)
    assert lines_of(pilotage, "out")[-1] == "a"


@pytest.mark.parametrize("shell", ["/bin/bash -el", "/usr/bin/env -S bash --login"])
def test_a_login_shell_keeps_our_srun_and_its_profile(pilotage, shell):
    pilotage.write("job.sh", f"#!{shell}\n#SBATCH -o out\nif greet; then srun echo line $LINENO; fi\n")
    pilotage.write(".bash_profile", "PATH=/usr/bin:/bin; greet() { echo hi; }")
    pilotage("run", "job.sh", env={"HOME": str(pilotage.folder)})
    assert lines_of(pilotage, "out") == ["hi", "line 3"]


def test_scratch_may_be_mounted_with_noexec(pilotage):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    pilotage.write("job.sh", "#!/bin/sh\n#SBATCH -o out\ntest -x $0 || echo noexec\n")
    line = 'mkdir s && mount -t tmpfs -o noexec none s && exec "$@" run job.sh --scratch s'
    subprocess.run(["unshare", "-rm", "sh", "-c", line, "sh", *COMMAND], cwd=pilotage.folder, check=True)
    assert lines_of(pilotage, "out") == ["noexec"]


def test_a_script_runs_in_an_image(pilotage, apptainer):
    pilotage.write(
        "job.sh", "#!/bin/sh\n#SBATCH -J boxed -o out\necho $SLURM_JOB_NAME $1; ls -d /.singularity.d\n"
    )
    pilotage("run", "job.sh", "x", "--image", apptainer.image, env=apptainer.env)
    assert lines_of(pilotage, "out") == ["/.singularity.d", "boxed x"]
