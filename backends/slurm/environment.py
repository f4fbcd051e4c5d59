"""What a job takes from its submitter and what from its node, and what it is told of Slurm."""

import re
from collections.abc import Mapping
from contextlib import suppress

from pilotage.backends.interface import LIMITS
from pilotage.backends.slurm.allocation import HET_GROUP, MEGABYTE

_GPU_VISIBILITY = frozenset(
    {
        "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "ZE_AFFINITY_MASK",
    }
)

# Set by users and sites to steer Slurm's commands; they say nothing of where a process runs.
_PREFERENCES = frozenset(
    {
        "SLURM_ACCOUNT",
        "SLURM_CLUSTERS",
        "SLURM_CONF",
        "SLURM_CONF_SERVER",
        "SLURM_JWT",
        "SLURM_MPI_TYPE",
        "SLURM_PARTITION",
        "SLURM_QOS",
        "SLURM_RESERVATION",
        "SLURM_TIME_FORMAT",
    }
)

# Prefixes of the variables that describe one step, or that srun takes as options for the next.
_STEP_PREFIXES = (
    "PMI_",
    "PMIX_",
    "SRUN_",
    "SLURM_ARBITRARY_",
    "SLURM_BCAST",
    "SLURM_CPU_BIND",
    "SLURM_CPUS_PER_",
    "SLURM_DEBUG",  # srun refuses it beside --quiet.
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_EXPORT_ENV",
    "SLURM_GPU",
    "SLURM_GRES",
    "SLURM_HINT",
    "SLURM_HOSTFILE",
    "SLURM_IMMEDIATE",
    "SLURM_KILL_BAD_EXIT",
    "SLURM_LABELIO",
    "SLURM_LAUNCH_NODE_",
    "SLURM_MEM_BIND",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_OOM_KILL_STEP",
    "SLURM_OVERCOMMIT",
    "SLURM_PMI",
    "SLURM_PTY_",
    "SLURM_SIGNAL",
    "SLURM_SRUN_",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STEP",
    "SLURM_TASK_PID",
    "SLURM_THREADS",
    "SLURM_TIMELIMIT",
    "SLURM_TRES_",
    "SLURM_UNBUFFEREDIO",
    "SLURM_WAIT",
)
_SIZE_PREFIXES = ("SLURM_MEM_PER_", "SLURM_JOB_GPUS", "SLURM_JOB_CPUS_PER_NODE")
_OF_ONE_COMPONENT = ("_HET_GROUP_", "_PACK_GROUP_")

_LONE_TASK = {
    "SLURM_GTIDS": "0",
    "SLURM_JOB_NUM_NODES": "1",
    "SLURM_LOCALID": "0",
    "SLURM_NNODES": "1",
    "SLURM_NODEID": "0",
    "SLURM_NPROCS": "1",
    "SLURM_NTASKS": "1",
    "SLURM_PROCID": "0",
    "SLURM_TASKS_PER_NODE": "1",
}

# The last is where a node keeps its copy at a site with no shared configuration.
_CONF_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_PROPAGATION = re.compile(r"(?im)^[ \t]*PropagateResourceLimits(Except)?[ \t]*=[ \t]*\"?([\w,]+)")


def describes_node(name: str) -> bool:
    """Whether a job takes this variable from its pilot, and never from its submitter."""
    if name.startswith(("SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_")):
        return name not in _PREFERENCES and not name.startswith(("PMIX_MCA_", "SLURM_ARRAY_"))
    return name in ("HOSTNAME", HET_GROUP) or name in _GPU_VISIBILITY


def describes_step(name: str) -> bool:
    """Whether this variable would pass one step's shape or identity on to the next."""
    return name.startswith(_STEP_PREFIXES) and describes_node(name)


def job_variables(
    pilot_environ: Mapping[str, str], *, cpus: int, mem_bytes: int | None, gpus: int
) -> dict[str, str]:
    """The variables that describe a job's node, but for GPU visibility. `cpus` and `gpus` are whole devices.

    Programs size their threads and pick their rank from Slurm's variables, so these describe a batch job of
    one task, of the job's size, on this node.
    """
    variables = {
        name: value
        for name, value in pilot_environ.items()
        if describes_node(name)
        and not (describes_step(name) or name.startswith(_SIZE_PREFIXES) or name in _GPU_VISIBILITY)
        and not any(mark in name for mark in _OF_ONE_COMPONENT)
    }
    variables |= _LONE_TASK
    for name in ("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK", "SLURM_JOB_CPUS_PER_NODE"):
        variables[name] = str(max(cpus, 1))
    if node := pilot_environ.get("SLURMD_NODENAME"):
        variables["SLURM_JOB_NODELIST"] = variables["SLURM_NODELIST"] = node
    if mem_bytes:
        variables["SLURM_MEM_PER_NODE"] = str(-(-mem_bytes // MEGABYTE))
    if gpus:
        variables["SLURM_GPUS_ON_NODE"] = str(gpus)
    return variables | _srun_defaults(pilot_environ, gpus)


def _srun_defaults(pilot_environ: Mapping[str, str], gpus: int) -> dict[str, str]:
    """What lets a job's own srun start at once, although the pilot's step spans the whole node.

    Slurm may put that step on any node of the allocation; `srun -w "$SLURMD_NODENAME"` keeps it here.
    """
    defaults = {"SLURM_OVERLAP": "1"}
    if "SLURM_GPUS_ON_NODE" in pilot_environ:  # Else the step would ask one node for the allocation's GPUs.
        defaults |= {"SLURM_GPUS": str(gpus)} if gpus else {"SLURM_GRES": "none"}
    if "SLURM_CONF" in pilot_environ:  # The job ID means something only to the pilot's cluster.
        defaults["SLURM_CONF"] = pilot_environ["SLURM_CONF"]
    return defaults


def propagated_limits(environ: Mapping[str, str]) -> frozenset[str]:
    """The resource limits that `sbatch` would pass on. A site withholds those that protect its login nodes.

    They are read from the configuration, since asking `scontrol` would slow each submit.
    """
    for path in [environ["SLURM_CONF"]] if environ.get("SLURM_CONF") else _CONF_FILES:
        with suppress(OSError), open(path, errors="replace") as file:
            return _limits_in(file.read())
    return LIMITS


def _limits_in(configuration: str) -> frozenset[str]:
    chosen = LIMITS
    for is_exception, text in _PROPAGATION.findall(configuration):
        names = {name.removeprefix("RLIMIT_") for name in text.upper().split(",")}
        named = LIMITS if "ALL" in names else LIMITS & names
        chosen = LIMITS - named if is_exception else named
    return chosen
