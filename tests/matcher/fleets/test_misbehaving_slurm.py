"""Slurm's own commands, wrapped so that they misbehave. The jobs are held, and the clock is the test's."""

import os
import shutil

import pytest

from fleet_rig import FleetWorld
from pilotage.backends import commands
from pilotage.backends.slurm.scheduler import SlurmScheduler
from pilotage.matcher.fleets.scheduler_calls import SubmitAllocation


class Site(FleetWorld):
    def __init__(self, cluster, folder):
        super().__init__(SlurmScheduler())
        self.cluster, self.folder = cluster, folder
        environment = {
            b"SLURM_CONF": bytes(cluster.conf),
            b"PATH": os.fsencode(f"{folder}:{os.getenv('PATH')}"),
        }
        self.add_fleet(max_allocations=3, arguments=(b"--hold",), environment=environment, cwd=bytes(folder))

    def stand_in(self, name, script):
        (self.folder / name).write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
        (self.folder / name).chmod(0o755)

    def queue(self):
        return self.cluster.run("squeue", "--noheader", "--format=%A").split()

    def live(self):
        return [each.id for each in self.fleet().live()]


@pytest.fixture
def site(slurm, tmp_path):
    site = Site(slurm, tmp_path)
    yield site
    for job in site.queue():
        slurm.scancel(job)


@pytest.mark.parametrize(
    "misbehaviour",
    [
        'echo "sbatch: warning: 7 old files"; echo "$($real "$@");cluster"; echo "Have a good day"',
        '$real "$@" >/dev/null; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1',
        '$real "$@" >/dev/null',
    ],
    ids=["chatter", "times out after succeeding", "says nothing"],
)
def test_whatever_sbatch_says_its_job_is_neither_doubled_nor_leaked(site, misbehaviour):
    site.stand_in("sbatch", misbehaviour)
    job = site.add()
    site.wait(10)
    assert len(site.queue()) == 1 and site.live() == site.queue()
    assert "JobHeld" in site.why(job)
    site.cancel(job)
    site.wait(6)
    assert site.queue() == []


def test_an_sbatch_that_hangs_is_given_up_and_tried_again(site, monkeypatch):
    site.stand_in("sbatch", "exec sleep 600")
    site.add()
    with monkeypatch.context() as patch:
        patch.setattr(commands, "DEADLINE_SECONDS", 0.2)
        site.wait(1)
    (site.folder / "sbatch").unlink()
    site.wait(50)
    assert "did not answer" in site.fleet().note and site.queue() == []
    site.wait(30)
    assert len(site.queue()) == 1


def test_an_unforeseen_error_after_sbatch_neither_ends_the_fleet_nor_doubles_its_job(site, monkeypatch):
    def submit_and_raise(spec, nodes, submit=site.slurm.submit):
        submit(spec, nodes)
        raise MemoryError

    monkeypatch.setattr(site.slurm, "submit", submit_and_raise)
    site.add()
    site.wait(10)
    assert len(site.queue()) == 1 and site.live() == site.queue()


def test_a_job_that_squeue_forgets_is_cancelled_and_replaced(site):
    site.add()
    site.wait(3)
    (forgotten,) = site.queue()
    site.stand_in("squeue", f'$real "$@" | grep -v "^{forgotten}|"; exit 0')
    site.wait(15)
    assert len(site.queue()) == 1 and site.live() == site.queue() != [forgotten]


def test_nothing_is_asked_or_given_up_while_squeue_fails(site):
    site.add()
    site.wait(3)
    site.stand_in("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    site.wait(5)
    job = site.add(8)
    site.wait(10)
    assert "Unable to contact" in site.why(job)
    assert len(site.times_of(SubmitAllocation)) == 1 and site.live() == site.queue()
    (site.folder / "squeue").unlink()
    site.wait(15)
    assert len(site.queue()) == 3


def test_a_folder_that_has_gone_is_named(site):
    site.folder.rmdir()
    job = site.add()
    site.wait(2)
    assert f"{site.folder}, where the fleet was added" in site.why(job)
