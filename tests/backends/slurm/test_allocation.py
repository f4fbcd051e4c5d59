import pytest

from pilotage.backends.interface import BackendError, NodeShare
from pilotage.backends.slurm.allocation import JobLayout, node_share, own_layout

BATCH = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": "n[9-11]",
    "SLURM_JOB_CPUS_PER_NODE": "4(x2),2",
    "SLURMD_NODENAME": "n9",
    "SLURM_CPUS_ON_NODE": "4",
}


@pytest.mark.parametrize("extra", [{}, {"SLURM_STEP_NUM_TASKS": "1"}])
def test_a_batch_script_or_a_lone_task_owns_the_allocation(extra):
    assert own_layout(BATCH | extra) == JobLayout("7", ("n9", "n10", "n11"), (4, 4, 2))


@pytest.mark.parametrize(
    "environ",
    [{}, {"SLURM_JOB_ID": "7"}, BATCH | {"PILOTAGE_JOB_ID": "1"}, BATCH | {"SLURM_STEP_NUM_TASKS": "2"}],
)
def test_others_own_no_allocation(environ):
    assert own_layout(environ) is None


@pytest.mark.parametrize("extra", [{"SLURM_JOB_NODELIST": "n[1-"}, {"SLURM_JOB_CPUS_PER_NODE": "4"}])
def test_malformed_variables_are_an_error(extra):
    with pytest.raises(BackendError):
        own_layout(BATCH | extra)


def test_the_shell_of_salloc_is_on_no_node():
    assert node_share({"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n1"}) is None


def test_all_of_a_nodes_memory_is_no_limit():
    assert node_share(BATCH | {"SLURM_MEM_PER_NODE": "0"}) == NodeShare("7", "n9", 4, None)


def test_tasks_on_one_node_divide_it():
    environ = BATCH | {"SLURM_GTIDS": "0,1", "SLURM_MEM_PER_CPU": "100"}
    assert node_share(environ) == NodeShare("7", "n9", 2, 200 << 20, tasks=2)


def test_components_that_share_a_node_have_pilots_of_different_names():
    environ = BATCH | {
        "SLURM_HET_SIZE": "2",
        "SLURM_MEM_PER_NODE": "9",
        "SLURM_MEM_PER_NODE_HET_GROUP_1": "5",
    }
    for group, nodes in enumerate(["n9", "n[9-10]"]):
        environ[f"SLURM_JOB_ID_HET_GROUP_{group}"] = str(7 + group)
        environ[f"SLURM_JOB_NODELIST_HET_GROUP_{group}"] = nodes
    assert [part.nodes for part in own_layout(environ).components] == [("n9",), ("n9", "n10")]
    assert node_share(environ) == NodeShare("7", "n9", 4, 9 << 20)
    assert node_share(environ | {"PILOTAGE_HET_GROUP": "1"}) == NodeShare("8", "n9+1", 4, 5 << 20)
    assert own_layout(environ | {"SLURM_JOB_ID": "20"}).parts == ()
