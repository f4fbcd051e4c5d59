import pytest

from pilotage.backends import find_allocation
from pilotage.backends.slurm.environment import describes_node, job_variables


@pytest.mark.parametrize(
    "name",
    ["SLURM_JOB_ID", "SLURMD_NODENAME", "SRUN_CPUS_PER_TASK", "HOSTNAME", "PMI_FD", "CUDA_VISIBLE_DEVICES"],
)
def test_what_describes_a_node_comes_from_the_pilot(name):
    assert describes_node(name)


@pytest.mark.parametrize("name", ["PATH", "SLURM_CONF", "SBATCH_ACCOUNT", "PMIX_MCA_gds", "CUDA_HOME"])
def test_preferences_come_from_the_submitter(name):
    assert not describes_node(name)


def test_without_slurm_a_job_learns_only_its_host():
    assert find_allocation({"HOSTNAME": "laptop", "PATH": "/bin"}).job_variables(
        cpus=2, mem_bytes=1, gpus=1
    ) == {"HOSTNAME": "laptop"}
    assert find_allocation({}).job_variables(cpus=2, mem_bytes=None, gpus=0) == {}


def test_a_job_looks_like_a_lone_task_of_its_own_size():
    inherited = {
        "SLURM_JOB_ID": "7",
        "SLURMD_NODENAME": "n3",
        "SLURM_TMPDIR": "/l",
    }
    rewritten = {
        "SLURM_PROCID": "2",
        "SLURM_NTASKS": "4",
        "SLURM_CPUS_ON_NODE": "64",
        "SLURM_NODELIST": "n[1-4]",
    }
    dropped = {"PMI_RANK": "2", "SLURM_STEP_ID": "0", "SLURM_MEM_PER_CPU": "9", "CUDA_VISIBLE_DEVICES": "0"}
    dropped["SLURM_ARRAY_TASK_ID"] = "5"

    variables = job_variables(inherited | rewritten | dropped, cpus=3, mem_bytes=(5 << 20) + 1, gpus=0)

    assert variables.items() >= inherited.items()
    assert [variables[name] for name in rewritten] == ["0", "1", "3", "n3"]
    assert (variables["SLURM_CPUS_PER_TASK"], variables["SLURM_MEM_PER_NODE"]) == ("3", "6")
    assert not variables.keys() & dropped.keys()
