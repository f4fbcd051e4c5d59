"""bin/pilotage and the batch script, on a copy of the checkout that starts with no environment."""

import errno
import os
import signal
import subprocess

import pytest

from environments import copy_checkout
from ordinary_user import ordinary_user
from slow_fs import SlowFs
from waiting import wait_until

pytestmark = pytest.mark.timeout(400)  # The first call downloads the dependencies.


def output(*argv, **options):
    return subprocess.check_output(argv, stdin=subprocess.DEVNULL, text=True, **options)


@pytest.fixture(scope="module")
def first_calls(fresh_copy):
    """(exit code, stdout, stderr) of several simultaneous calls that follow a killed one."""
    argv = [fresh_copy / "bin/pilotage", "--version"]
    with subprocess.Popen(argv, start_new_session=True) as killed:
        wait_until(lambda: list(fresh_copy.glob(".envs/*/bin/python")), what="the build to begin")
        os.killpg(killed.pid, signal.SIGKILL)
    calls = [
        subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(4)
    ]
    outputs = [call.communicate() for call in calls]
    return [(call.returncode, *streams) for call, streams in zip(calls, outputs, strict=True)]


@pytest.fixture
def launcher(fresh_copy, first_calls):
    return fresh_copy / "bin/pilotage"


def test_simultaneous_first_calls_share_one_build(fresh_copy, first_calls):
    for code, stdout, stderr in first_calls:
        assert (code, len(stdout.splitlines())) == (0, 1), stderr
    assert len(list(fresh_copy.glob(".envs/run-*"))) == 1


def test_with_no_locks_a_second_call_leaves_the_first_ones_build_alone(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    argv = [checkout / "bin/pilotage", "--version"]
    env = os.environ | SlowFs(checkout, lock_errno=errno.ENOLCK).env
    with subprocess.Popen(argv, env=env, start_new_session=True) as first:
        wait_until(lambda: list(checkout.glob(".envs/*/bin/python")), what="the build to begin")
        os.killpg(first.pid, signal.SIGSTOP)
        try:
            assert output(*argv, env=env).startswith("pilotage")
        finally:
            os.killpg(first.pid, signal.SIGCONT)
    assert first.returncode == 0
    assert len(list(checkout.glob(".envs/run+*/built-from"))) == 2


def test_a_checkout_that_cannot_be_written_says_how_to_go_on():
    with ordinary_user() as user:
        checkout = copy_checkout(user.home / "checkout")
        checkout.chmod(0o555)
        done = user.run("-c", f"import os; os.execl('{checkout}/bin/pilotage', 'pilotage', '--version')")
    assert done.returncode == 3
    assert "Permission denied; run `bin/setup run` where it can be written" in done.stderr


def test_it_works_through_a_link_from_any_folder(launcher, tmp_path):
    (tmp_path / "link").symlink_to(launcher)
    (tmp_path / "click.py").write_text("raise SystemExit('shadowed by the working folder')")
    assert output("./link", "run", "--", "pwd", cwd=tmp_path) == f"{tmp_path}\n"


def test_a_job_gets_exactly_the_callers_environment(launcher, tmp_path):
    (tmp_path / "profile").write_text("export READ_PROFILE=1")
    callers = {
        "PATH": "/usr/bin:/bin",  # And no locale, for which Python would set LC_CTYPE.
        "BASH_ENV": str(tmp_path / "profile"),
        "BASH_FUNC_module%%": "() { echo loaded\n}",
        "PS1": "$ ",
        "PYTHONPATH": "/elsewhere",
        "not-a-name": "kept",
        "root": "the caller's own",
    }
    entries = output(launcher, "run", "--", "env", "-0", cwd=tmp_path, env=callers).split("\0")[:-1]
    jobs = dict(entry.split("=", 1) for entry in entries)

    set_for_every_job = ("PILOTAGE_", "TMPDIR", "PWD", "OMP_NUM_THREADS")
    assert {name: value for name, value in jobs.items() if not name.startswith(set_for_every_job)} == callers


def test_the_batch_script_uses_every_node(launcher, slurm, tmp_path):
    # Each job waits for all four nodes to show up, so no quick node can take all the work.
    job = "touch $SLURMD_NODENAME.seen; until [ $(ls *.seen | wc -l) = 4 ]; do sleep 0.1; done"
    arguments = ["--array", "1-4", "--", "sh", "-c", job]
    script = launcher.with_name("pilotage.sbatch")
    ended = slurm.wait(slurm.sbatch(script, "--nodes=4", cwd=tmp_path, arguments=arguments))
    assert ended.exit_code == 0, ended.output
    assert {path.stem for path in tmp_path.glob("*.seen")} == set(slurm.cpus)


def test_only_a_change_of_dependencies_rebuilds(launcher, fresh_copy):
    environment, project = fresh_copy / ".envs/run", fresh_copy / "pyproject.toml"
    first = environment.resolve()
    project.write_text(project.read_text() + "# A comment.\n")
    output(launcher, "--version")
    assert environment.resolve() == first

    project.write_text(project.read_text().replace("dependencies = [", 'dependencies = ["iniconfig",', 1))
    output(launcher, "--version")
    assert output(environment / "bin/python", "-c", "import iniconfig; print('found')") == "found\n"
