"""What a fleet concludes from the real Slurm's listings."""

import os

import pytest

from fleet_rig import fleet_spec
from pilotage.backends.slurm.scheduler import SlurmScheduler
from pilotage.core.errors import InputError


def test_a_job_has_stopped_only_if_it_ended_on_all_of_its_nodes(slurm):
    spec = fleet_spec(environment={os.fsencode(name): os.fsencode(text) for name, text in slurm.env.items()})
    jobs = [
        slurm.sbatch("sleep 600", f"--job-name={spec.job_name}", "--no-kill", "--no-requeue", f"-w{nodes}")
        for nodes in ("n1,n2", "n3,n4")
    ]

    def stopped():
        return [SlurmScheduler().has_stopped(spec, job, 2) for job in jobs]

    for job in jobs:
        slurm.wait_running(job)
    assert stopped() == [False, False]
    slurm.run("scontrol", "update", "NodeName=n4", "State=down", "Reason=test")
    for job in jobs:
        slurm.scancel(job)
        slurm.wait(job)
    assert stopped() == [True, False]
    slurm.run("scontrol", "update", "NodeName=n2", "State=down", "Reason=test")
    assert stopped() == [False, False]


def test_a_heterogeneous_fleet_is_refused():
    with pytest.raises(InputError, match="a fleet for each kind of node"):
        SlurmScheduler().try_out(fleet_spec(arguments=(b"-c2", b":", b"--gres=gpu:1")))
