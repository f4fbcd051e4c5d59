"""Real tools, unmodified, through their Slurm back ends under `pilotage as-slurm`."""

import json
import os
import shutil
from pathlib import Path

import pytest

from environments import cached_environment

pytestmark = pytest.mark.timeout(900)  # The first builds the environment.
HERE = Path(__file__).resolve().parent
USERS = HERE / "users"


@pytest.fixture(scope="module")
def venv():
    return cached_environment("slurm-tools", (HERE / "requirements.txt").read_text().split())


@pytest.fixture
def as_slurm(venv, programs):
    """Runs a tool to its end, checks that no process is left, and returns what it printed."""
    programs.env |= {
        "PATH": f"{venv}/bin:{os.environ['PATH']}",
        "HOME": str(programs.folder),
        "PYTHONDONTWRITEBYTECODE": "",  # Each job would compile its tool again.
        "PILOTAGE_CONFIG_CPUS": "4",
        "PILOTAGE_CONFIG_MEM": "8G",
    }

    def run(*tool, **options):
        printed = programs.run(venv / "bin/pilotage", "as-slurm", "--", *tool, **options)
        assert programs.descendants() == []
        return printed

    return run


@pytest.fixture
def found_by(as_slurm, tmp_path):
    def run(program, *words, **env):
        as_slurm("python", USERS / program, *words, **env)
        return json.loads((tmp_path / "found.json").read_text())

    return run


def test_submitit_gets_the_results_of_an_array_of_two_tasks_and_of_a_failure(found_by):
    assert found_by("with_submitit.py", "results") == {
        "cluster": "slurm",
        "squares": [1, 4, 9],
        "printed": [True] * 3,
        "ranks": [[True, 0, 2], [True, 1, 2]],
        "error is passed on": True,
        "states": ["COMPLETED"] * 4 + ["FAILED"],
    }


def test_submitit_cancels_a_job_that_ignores_sigterm(found_by):
    assert found_by("with_submitit.py", "cancelled") == "CANCELLED"


def test_submitit_checkpoints_at_a_signal_and_requeues_itself(found_by):
    assert found_by("with_submitit.py", "preempted") == {"starts": 2, "state": "COMPLETED"}


def test_hydra_sweeps_as_an_array(as_slurm, tmp_path):
    as_slurm("python", USERS / "with_hydra.py", "--multirun", "hydra/launcher=submitit_slurm", "+rate=a,b")
    assert [(tmp_path / f"rate-{rate}.txt").read_text() for rate in "ab"] == ["0", "1"]


def test_dask_computes_on_workers_that_it_submits_and_cancels(found_by, tmp_path):
    found = found_by("with_dask.py")
    assert found["sum"] == 55
    assert found["seen"] == found["submitted"]
    logs = sorted(log.name for log in tmp_path.glob("logs/*.err"))
    assert logs == [f"dask-worker-{job_id}.err" for job_id in found["submitted"]]


def test_psij_follows_each_job_to_its_end(found_by, tmp_path):
    assert found_by("with_psij.py", OURS="inherited") == {
        "plain": ["COMPLETED", 0],
        "failing": ["FAILED", 3],
        "ranks": ["COMPLETED", 0],
        "bare": ["COMPLETED", 0],
        "cancelled": ["CANCELED", None],
        "is listed": True,
    }
    assert (tmp_path / "plain.txt").read_text() == "hello\n"
    assert sorted((tmp_path / "ranks.txt").read_text().splitlines()) == ["0 inherited", "1 inherited"]
    assert (tmp_path / "bare.txt").read_text() == "[] 2\n"


def test_snakemake_runs_a_workflow_and_reports_the_rule_that_fails(as_slurm, tmp_path):
    shutil.copy(USERS / "Snakefile", tmp_path)
    promptly = ("--slurm-init-seconds-before-status-checks", 1, "--seconds-between-status-checks", 1)
    snakemake = ("snakemake", "--executor", "slurm", "--jobs", 4, "--scheduler", "greedy", "--keep-going")
    printed = as_slurm(*snakemake, *promptly, exit_code=1)
    assert (tmp_path / "needs.txt").read_text() == "2 1\n"
    assert "SLURM status is: 'FAILED'" in printed
    [log] = tmp_path.glob(".snakemake/slurm_logs/rule_bad/*.log")
    assert "42 went wrong" in log.read_text()
