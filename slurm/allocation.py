"""What Slurm's variables say about the job that a process runs in."""

from collections.abc import Mapping
from typing import NamedTuple

from pilotage.slurm.commands import SlurmError
from pilotage.slurm.hostlist import expand_counts, expand_hostlist

MEGABYTE = 1 << 20


class Allocation(NamedTuple):
    job_id: str
    nodes: tuple[str, ...]
    cpus: tuple[int, ...]  # For each of `nodes`.


class NodeShare(NamedTuple):
    job_id: str
    name: str
    cpus: int
    mem_bytes: int | None  # None: no limit, or all that the node has.
    tasks: int = 1  # Of the step, on this node.


def find_allocation(environ: Mapping[str, str]) -> Allocation | None:
    """The allocation that the caller may fill with pilots. Raises SlurmError if its variables are malformed.

    A Pilotage job, or one task among several, owns only a share of the allocation, and so gets None.
    """
    job_id = environ.get("SLURM_JOB_ID")
    nodelist = environ.get("SLURM_JOB_NODELIST")
    if (
        not job_id
        or not nodelist
        or "PILOTAGE_JOB_ID" in environ
        or _count(environ, "SLURM_STEP_NUM_TASKS") > 1
    ):
        return None
    try:
        nodes = expand_hostlist(nodelist)
        # Slurm omits the list of CPUs in some steps. Each pilot reads its own share in any case.
        alike = f"{_count(environ, 'SLURM_CPUS_ON_NODE') or 1}(x{len(nodes)})"
        cpus = expand_counts(environ.get("SLURM_JOB_CPUS_PER_NODE") or alike)
    except ValueError as error:
        raise SlurmError(f"cannot read the allocation of Slurm job {job_id}: {error}") from None
    if len(cpus) != len(nodes):
        raise SlurmError(
            f"SLURM_JOB_NODELIST has {len(nodes)} nodes, but SLURM_JOB_CPUS_PER_NODE has {len(cpus)}"
        )
    return Allocation(job_id, tuple(nodes), tuple(cpus))


def node_share(environ: Mapping[str, str]) -> NodeShare | None:
    """What Slurm gave the caller's step on this node, divided among the step's tasks here."""
    job_id = environ.get("SLURM_JOB_ID")
    name = environ.get("SLURMD_NODENAME")
    cpus = _count(environ, "SLURM_CPUS_ON_NODE")
    if not (job_id and name and cpus):
        return None
    megabytes = (
        _count(environ, "SLURM_MEM_PER_NODE")
        or _count(environ, "SLURM_MEM_PER_CPU") * cpus
        or _count(environ, "SLURM_MEM_PER_GPU") * _count(environ, "SLURM_GPUS_ON_NODE")
    )
    tasks = _tasks_here(environ)
    return NodeShare(job_id, name, max(cpus // tasks, 1), megabytes * MEGABYTE // tasks or None, tasks)


def gpu_share(environ: Mapping[str, str], visible: int) -> slice:
    """Which of the visible GPUs are this task's. Unless it binds them, Slurm shows all to every task."""
    is_bound = any(name in environ for name in ("SLURMD_TRES_BIND", "SLURM_GPU_BIND", "SLURM_GPUS_PER_TASK"))
    if is_bound or visible != _count(environ, "SLURM_GPUS_ON_NODE") or _tasks_here(environ) == 1:
        return slice(None)
    return slice(_count(environ, "SLURM_LOCALID"), None, _tasks_here(environ))


def nodes_left_out(environ: Mapping[str, str]) -> int:
    """How many nodes a process does not reach that was started by a batch script, and not by srun."""
    if "SLURM_STEP_ID" in environ or "PILOTAGE_JOB_ID" in environ:
        return 0
    return max(_count(environ, "SLURM_JOB_NUM_NODES") - 1, 0)


def _tasks_here(environ: Mapping[str, str]) -> int:
    return environ.get("SLURM_GTIDS", "").count(",") + 1


def _count(environ: Mapping[str, str], name: str) -> int:
    text = environ.get(name, "")
    return int(text) if text.isdecimal() else 0
