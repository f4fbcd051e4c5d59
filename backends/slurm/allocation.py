"""What Slurm's variables say about the job that a process runs in."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pilotage.backends.interface import BackendError, NodeShare
from pilotage.core.hostlist import expand_counts, expand_hostlist
from pilotage.core.model.slurm_ids import LAST_SITE_ID
from pilotage.core.payload.stand_ins import OUTER_ALLOCATION

MEGABYTE = 1 << 20
HET_GROUP = "PILOTAGE_HET_GROUP"
"""Which component of a heterogeneous job a pilot is in. Slurm's variables do not say."""
_ONE_THREAD_HINTS = ("nomultithread", "compute_bound", "memory_bound")


class JobLayout(NamedTuple):
    """The nodes of a Slurm job, or of one component of a heterogeneous job."""

    job_id: str
    nodes: tuple[str, ...]
    cpus: tuple[int, ...]  # For each of `nodes`.
    het_group: int | None = None  # Its number, if it is a component of a heterogeneous job.
    parts: tuple["JobLayout", ...] = ()  # The components, if it is such a job.

    @property
    def components(self) -> tuple["JobLayout", ...]:
        return self.parts or (self,)

    def pilot_name(self, node: str, het_group: int | None) -> str:
        """Components can share a node, and each then has a pilot there."""
        is_shared = any(node in earlier.nodes for earlier in self.parts[: het_group or 0])
        return f"{node}+{het_group}" if is_shared else node


def with_real_job(environ: Mapping[str, str]) -> Mapping[str, str]:
    """In one of our batch jobs, puts back the Slurm job that it runs in, or none."""
    if OUTER_ALLOCATION not in environ or number_in(environ, "SLURM_JOB_ID") <= LAST_SITE_ID:
        return environ
    job_id, _, restarts = environ[OUTER_ALLOCATION].partition(" ")
    real = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job_id if job_id.isdecimal() else "")
    return {**environ, **real, "SLURM_RESTART_COUNT": restarts}


def own_layout(environ: Mapping[str, str]) -> JobLayout | None:
    """The job that the caller may fill with pilots. Malformed variables raise BackendError.

    A Pilotage job, or one task among several, owns only a share of the allocation, and so gets None.
    """
    if (
        not (environ.get("SLURM_JOB_ID") and environ.get("SLURM_JOB_NODELIST"))
        or "PILOTAGE_JOB_ID" in environ
        or number_in(environ, "SLURM_STEP_NUM_TASKS") > 1
    ):
        return None
    return _read_layout(environ)


def node_share(environ: Mapping[str, str]) -> NodeShare | None:
    """What Slurm gave the caller's step on this node, divided among the step's tasks here."""
    job_id = environ.get("SLURM_JOB_ID")
    name = environ.get("SLURMD_NODENAME")
    cpus = number_in(environ, "SLURM_CPUS_ON_NODE")
    if not (job_id and name and cpus):
        return None
    threads, suffix = threads_per_core(environ, None), ""
    with suppress(BackendError):  # Slurm's lists can disagree in a step, whose own variables then stand.
        layout = _read_layout(environ)
        if component := _component_of(layout, name, environ):
            if threads:  # A step counts every thread of its cores, and the job only those to be used.
                cpus = min(cpus, component.cpus[component.nodes.index(name)])
            # Steps of every component are told the first one's ID and memory.
            job_id, suffix = component.job_id, _suffix(component.het_group or None)
            name = layout.pilot_name(name, component.het_group)
    megabytes = (
        number_in(environ, f"SLURM_MEM_PER_NODE{suffix}")
        or number_in(environ, f"SLURM_MEM_PER_CPU{suffix}") * cpus
        or number_in(environ, f"SLURM_MEM_PER_GPU{suffix}") * number_in(environ, "SLURM_GPUS_ON_NODE")
    )
    tasks = _tasks_here(environ)
    mem_bytes = megabytes * MEGABYTE // tasks or None
    return NodeShare(job_id, name, max(cpus // tasks, 1), mem_bytes, tasks, threads)


def threads_per_core(environ: Mapping[str, str], het_group: int | None) -> int | None:
    """As limited by --threads-per-core or --hint. None if all may be used."""
    stated = number_in(environ, f"SLURM_THREADS_PER_CORE{_suffix(het_group)}")
    return stated or (1 if not het_group and environ.get("SLURM_HINT") in _ONE_THREAD_HINTS else None)


def gpu_share(environ: Mapping[str, str], visible: int) -> slice:
    """Which of the visible GPUs are this task's. Unless it binds them, Slurm shows all to every task."""
    is_bound = any(name in environ for name in ("SLURMD_TRES_BIND", "SLURM_GPU_BIND", "SLURM_GPUS_PER_TASK"))
    if is_bound or visible != number_in(environ, "SLURM_GPUS_ON_NODE") or _tasks_here(environ) == 1:
        return slice(None)
    return slice(number_in(environ, "SLURM_LOCALID"), None, _tasks_here(environ))


def nodes_left_out(environ: Mapping[str, str]) -> int:
    """How many nodes a process does not reach that was started by a batch script, and not by srun."""
    if "SLURM_STEP_ID" in environ or "PILOTAGE_JOB_ID" in environ:
        return 0
    counts = (
        number_in(environ, f"SLURM_JOB_NUM_NODES{_suffix(group)}") for group in _het_groups(environ) or [None]
    )
    return max(sum(counts) - 1, 0)


def _read_layout(environ: Mapping[str, str]) -> JobLayout:
    parts = tuple(_read_component(environ, group) for group in _het_groups(environ))
    if not parts:
        return _read_component(environ, None)
    nodes = tuple(node for part in parts for node in part.nodes)
    return JobLayout(parts[0].job_id, nodes, tuple(cpus for part in parts for cpus in part.cpus), None, parts)


def _read_component(environ: Mapping[str, str], het_group: int | None) -> JobLayout:
    job_id, nodelist, counts = (
        environ.get(f"SLURM_JOB_{name}{_suffix(het_group)}", "")
        for name in ("ID", "NODELIST", "CPUS_PER_NODE")
    )
    try:
        nodes = expand_hostlist(nodelist)
        # Slurm omits the list of CPUs in some steps. Each pilot reads its own share in any case.
        cpus = expand_counts(counts or f"{number_in(environ, 'SLURM_CPUS_ON_NODE') or 1}(x{len(nodes)})")
    except ValueError as error:
        raise BackendError(f"cannot read the allocation of Slurm job {job_id}: {error}") from None
    if len(cpus) != len(nodes):
        raise BackendError(
            f"SLURM_JOB_NODELIST has {len(nodes)} nodes, but SLURM_JOB_CPUS_PER_NODE has {len(cpus)}"
        )
    return JobLayout(job_id, tuple(nodes), tuple(cpus), het_group)


def _component_of(layout: JobLayout, node: str, environ: Mapping[str, str]) -> JobLayout | None:
    holders = [each for each in layout.components if node in each.nodes]
    told = [each for each in holders if str(each.het_group) == environ.get(HET_GROUP)]
    return next(iter(told or holders), None)


def _het_groups(environ: Mapping[str, str]) -> range:
    # A job that was submitted from within a heterogeneous one inherits its variables.
    is_own = environ.get("SLURM_JOB_ID_HET_GROUP_0") == environ.get("SLURM_JOB_ID")
    return range(number_in(environ, "SLURM_HET_SIZE") if is_own else 0)


def _suffix(het_group: int | None) -> str:
    return "" if het_group is None else f"_HET_GROUP_{het_group}"


def _tasks_here(environ: Mapping[str, str]) -> int:
    return environ.get("SLURM_GTIDS", "").count(",") + 1


def number_in(environ: Mapping[str, str], name: str) -> int:
    text = environ.get(name, "")
    return int(text) if text.isdecimal() else 0
