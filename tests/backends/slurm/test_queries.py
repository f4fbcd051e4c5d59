import datetime
import os
import re

import pytest

from pilotage.backends import commands
from pilotage.backends.interface import BackendError
from pilotage.backends.slurm.queries import end_time, job_is_alive, kill_wait


@pytest.fixture
def cluster(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm.conf))
    return slurm


@pytest.fixture
def site_squeue(tmp_path, monkeypatch):
    """Stands in for the wrapper scripts and sick controllers that a healthy cluster cannot show."""

    def install(script):
        (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "squeue").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return install


def test_end_time_follows_the_limit(cluster, monkeypatch):
    job = cluster.sbatch("sleep 600", "--time=10")
    cluster.wait_running(job)
    start = re.search(r"StartTime=(\S+)", cluster.run("scontrol", "show", "job", job))[1]
    monkeypatch.setenv("SQUEUE_PARTITION", "elsewhere")
    assert end_time(job) == datetime.datetime.fromisoformat(start).timestamp() + 600
    cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=UNLIMITED")
    assert end_time(job) is None


def test_a_job_is_alive_until_it_ends_whatever_the_rest_of_its_array_does(cluster):
    job = cluster.sbatch("sleep 600", "--array=1-2")
    cluster.run("scancel", f"{job}_1")
    assert job_is_alive(job) is True
    cluster.scancel(job)
    cluster.wait(f"{job}_2")
    assert job_is_alive(job) is False


def test_an_unknown_job_is_dead_and_has_no_end_time(cluster):
    assert job_is_alive("987654") is False
    with pytest.raises(BackendError, match="Invalid job id"):
        end_time("987654")


def test_kill_wait_is_the_sites(cluster):
    assert kill_wait() == 5


def test_without_slurm_nothing_is_known(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (kill_wait(), job_is_alive("1")) == (None, None)


def test_warnings_are_ignored(site_squeue):
    site_squeue(
        "echo 'squeue: warning: old config' >&2; echo 'Maintenance on Monday'; echo 7 1:00 1800000000"
    )
    assert end_time("7") == 1800000000


def test_an_invalid_end_time_is_an_error(site_squeue):
    site_squeue("echo 7 INVALID N/A")
    with pytest.raises(BackendError, match="INVALID"):
        end_time("7")


def test_a_silent_controller_is_given_up_on(site_squeue, monkeypatch):
    site_squeue("exec sleep 600")
    monkeypatch.setattr(commands, "DEADLINE_SECONDS", 0.1)
    with pytest.raises(BackendError, match="did not answer"):
        end_time("7")
    assert job_is_alive("7") is None
