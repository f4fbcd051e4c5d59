"""The variables of a step's tasks."""

import os
import re
from collections.abc import Mapping, Sequence

from pilotage.core.hostlist import compress_counts, compress_hostlist
from pilotage.core.model.batch_job import Export
from pilotage.core.model.spec import Environment
from pilotage.gang.steps.allocation import STEPS_VARIABLE, JobAllocation
from pilotage.gang.steps.placement import Holding
from pilotage.inputs.formats.batch_script.request import SlurmRequest

_ALWAYS_EXPORTED = (b"SLURM_", b"PILOTAGE_", b"TMPDIR")
# A step that a task starts must not join that task's MPI world.
_OF_ONE_RANK = re.compile(
    rb"PMI_(FD|PORT|ID|RANK|SIZE)$|PMIX_(?!MCA_)|OMPI_COMM_|OMPI_MCA_(ess|orte_\w+_uri)"
)
_OF_ONE_NODE = (
    *(STEPS_VARIABLE, b"PILOTAGE_SCRATCH", b"PILOTAGE_PILOT", b"PILOTAGE_CPUS", b"PILOTAGE_HOSTFILE"),
    *(b"PILOTAGE_ROLE", b"PILOTAGE_RANK"),
)


def step_variables(
    given: Environment, request: SlurmRequest, job: JobAllocation, step: int, room: Sequence[Holding]
) -> Environment:
    """What all tasks get. `given` is the environment of `srun`."""
    counts = [len(holding.ranks) for holding in room]
    values: dict[str, object] = {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), step),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), sum(counts)),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(room)),
        **dict.fromkeys(("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), compress_counts(counts)),
        "SLURM_STEP_NODELIST": compress_hostlist([job.nodes[holding.node].name for holding in room]),
        "SLURM_DISTRIBUTION": request.distribution or "block",
        "SLURM_CPUS_PER_TASK": request.cpus_per_task,
        "SLURM_JOB_NAME": request.job_name and os.fsdecode(request.job_name),
        "SLURM_LABELIO": 1 if request.label else None,
        **dict.fromkeys(("SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"), job_address(job)),
    }
    defaults = job.variables() | {b"SLURM_JOB_NAME": os.path.basename(request.words[0])}
    exported = defaults | _exported(given, request.export)
    return {name: exported[name] for name in exported if not _OF_ONE_RANK.match(name)} | _encoded(values)


def task_variables(holding: Holding, node_number: int, local: int, gpus: Sequence[int]) -> Environment:
    """For the task that is number `local` on its node, whose number in the step is `node_number`."""
    return _encoded(
        {
            "SLURM_PROCID": holding.ranks[local],
            "SLURM_LOCALID": local,
            "SLURM_NODEID": node_number,
            "SLURM_GTIDS": ",".join(map(str, holding.ranks)),
            "SLURM_CPUS_ON_NODE": len(holding.cpus),
            "SLURM_GPUS_ON_NODE": len(holding.gpus or gpus) or None,
            "SLURM_STEP_GPUS": ",".join(map(str, gpus)) or None,
        }
    )


def on_this_node(env: Environment, own: Environment, job: JobAllocation) -> Environment:
    """The step's variables, with those that describe a node taken from the job's `own` here."""
    here = {name: own[name] for name in _OF_ONE_NODE if name in own}
    here[b"SLURMD_NODENAME"] = os.fsencode(job.nodes[job.here].name)
    if b"TMPDIR" in env and env[b"TMPDIR"] == env.get(b"PILOTAGE_SCRATCH"):
        here[b"TMPDIR"] = own[b"PILOTAGE_SCRATCH"]
    return env | here


def job_address(job: JobAllocation) -> str:
    """Where the job's other nodes reach this one."""
    if len(job.nodes) == 1:
        return "127.0.0.1"
    # A job of one node can do without these imports.
    from pilotage.core.protocol.listener import own_addresses
    from pilotage.gang.mpi.launcher import matchers_network

    return matchers_network() or own_addresses()[0]


def _exported(given: Environment, export: Export | None) -> Environment:
    if export is None:
        return given
    kept = {
        name: value
        for name, value in given.items()
        if export.takes_all or name in export.names or name.startswith(_ALWAYS_EXPORTED)
    }
    return kept | dict(export.values)


def _encoded(values: Mapping[str, object]) -> Environment:
    return {name.encode(): os.fsencode(str(value)) for name, value in values.items() if value is not None}
