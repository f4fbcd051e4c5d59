"""What a job that was written for `sbatch` gets beyond any job: its script, and Slurm's variables."""

import os
from collections import Counter
from collections.abc import Mapping

from msgspec import msgpack, structs

from pilotage.ce.job import Job, plain_variables
from pilotage.ce.processes.spawn import DEFAULT_PATH
from pilotage.core.bash.quoting import quoted
from pilotage.core.hostlist import compress_counts
from pilotage.core.model.batch_job import BatchJob, Export, Shape
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.spec import Environment
from pilotage.core.payload.file_patterns import expand_pattern
from pilotage.core.payload.remote_shell import UNBOUND_MPI, alias_of
from pilotage.core.protocol.messages import GangPlan
from pilotage.gang.steps.allocation import STEPS_VARIABLE, JobAllocation, JobNode

_OF_THE_NODE = (b"HOSTNAME", b"SLURMD_NODENAME", b"SLURM_CLUSTER_NAME", b"SLURM_CONF")
_OF_ANY_LOGIN = (b"HOME", b"SHELL")
_ALWAYS_EXPORTED = (b"SLURM_", b"PILOTAGE_")
_UNBOUND_MPI = plain_variables(UNBOUND_MPI)
# The profiles run in a subshell, since one may exit or start another shell. What the job was given wins over
# them, and folders that were put before the default PATH stay first.
_LOG_IN = b"""_given=$(export -p) _first=${PATH%%%s}
eval "$({
  . /etc/profile
  for _file in ~/.bash_profile ~/.bash_login ~/.profile; do [ -r "$_file" ] && { . "$_file"; break; }; done
} </dev/null >/dev/null 2>&1; export -p; export -pf)" 2>/dev/null
_path=$PATH; eval "$_given"; [ "$_first" = "$PATH" ] || PATH=$_first$_path"""


def exported(environment: Environment, export: Export | None) -> Environment:
    """What a job inherits. SLURM_ARRAY_* are dropped, since they describe the submitter's own job."""
    if export is None or export.takes_all:
        return {name: value for name, value in environment.items() if not name.startswith(b"SLURM_ARRAY_")}
    names = {*_OF_ANY_LOGIN, *export.names}
    return {b"PATH": DEFAULT_PATH} | {
        name: value
        for name, value in exported(environment, None).items()
        if name in names or name.startswith(_ALWAYS_EXPORTED)
    }


def node_name(pilot_environ: Mapping[str, str]) -> str:
    return pilot_environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]


def job_nodes(shape: Shape, need: Resources, plan: GangPlan | None, own_name: bytes) -> list[JobNode]:
    """A second pilot on one host is named by a loopback address, since a node's name must be its own."""
    if plan is None:
        name = os.fsdecode(own_name)
        return [JobNode(name, name, shape.task_count, need.cpus // WHOLE, need.gpus // WHOLE)]
    nodes: dict[str, JobNode] = {}
    hosts = dict(zip(plan.places, plan.hosts, strict=True))
    for place, tasks in Counter(plan.places).items():
        name, share = (
            alias_of(place) if plan.nodes[place] in nodes else plan.nodes[place],
            shape.on_node(tasks),
        )
        nodes[name] = JobNode(name, hosts[place], tasks, share.cpus // WHOLE, share.gpus // WHOLE)
    return [*nodes.values()]


def node_variables(described: Environment) -> Environment:
    """`described` is what any job is told of its allocation. A batch job is an allocation of its own."""
    host = os.fsencode(node_name({}))
    defaults = {b"HOSTNAME": host, b"SLURMD_NODENAME": host, b"SLURM_CLUSTER_NAME": b"pilotage"}
    return defaults | {name: described[name] for name in _OF_THE_NODE if name in described}


def as_batch_job(job: Job, batch_job: BatchJob, allocation: JobAllocation, restarts: int) -> Job:
    names, export, warning = allocation.names, batch_job.export, batch_job.signal
    env = {
        **dict(export.values if export else ()),
        **allocation.variables(),
        **_job_variables(batch_job, restarts),
        **_size_variables(allocation),
        **batch_job.variables,
        **plain_variables(job.env),
    }
    if devices := env.get(b"CUDA_VISIBLE_DEVICES"):
        env[b"SLURM_JOB_GPUS"] = devices
    if allocation.nodes[allocation.here].cpus > 1 or len(allocation.nodes) > 1:
        env = {name: value for name, value in _UNBOUND_MPI.items() if name not in (job.base_env or {})} | env
    job = structs.replace(job, env=env, files={STEPS_VARIABLE: msgpack.encode(allocation)})
    if warning and job.time_limit:
        job = structs.replace(
            job, timed_signal=(warning.delay(job.time_limit), warning.number, warning.to_shell)
        )
    if allocation.here:  # It only holds its node for the steps, until the script ends.
        return structs.replace(job, time_limit=None)
    steps = []
    if export and not export.takes_all:
        steps.append(_LOG_IN % DEFAULT_PATH)
        env = dict.fromkeys((b"LOGNAME", b"USER"), batch_job.user) | env
    if batch_job.stdin:
        steps.append(b"exec <%s || exit" % quoted(expand_pattern(batch_job.stdin, names)))
    if job.setup:
        steps.append(job.setup)
    return structs.replace(
        job,
        env=env,
        script=batch_job.script,
        setup=b"\n".join(steps) or None,
        open_mode="append" if batch_job.append else "truncate",
        keeps_earlier=False,
    )


def _job_variables(batch_job: BatchJob, restarts: int) -> Environment:
    return {
        **dict.fromkeys((b"SLURM_GTIDS", b"SLURM_LOCALID", b"SLURM_NODEID", b"SLURM_PROCID"), b"0"),
        **({b"SLURM_RESTART_COUNT": b"%d" % restarts} if restarts else {}),
        b"ENVIRONMENT": b"BATCH",
        b"SLURM_PRIO_PROCESS": b"0",
        b"SLURM_SUBMIT_DIR": batch_job.submit_dir,
        b"SLURM_SUBMIT_HOST": batch_job.submit_host,
    }


def _size_variables(allocation: JobAllocation) -> Environment:
    shape, nodes = allocation.shape, allocation.nodes
    tasks = shape.task_count if shape.tasks or shape.tasks_per_node or shape.tasks_per_gpu else 0
    counts = [node.tasks if tasks else max(node.cpus // (shape.cpus_per_task or 1), 1) for node in nodes]
    values = {
        b"SLURM_NNODES": len(nodes),
        **dict.fromkeys((b"SLURM_NPROCS", b"SLURM_NTASKS"), tasks),
        b"SLURMD_NODENAME": nodes[allocation.here].name,
        b"SLURM_CPUS_ON_NODE": nodes[0].cpus,
        b"SLURM_GPUS_ON_NODE": nodes[0].gpus,
        b"SLURM_JOB_CPUS_PER_NODE": compress_counts([node.cpus for node in nodes]),
        b"SLURM_TASKS_PER_NODE": compress_counts(counts),
        b"SLURM_CPUS_PER_GPU": shape.cpus_per_gpu,
        b"SLURM_CPUS_PER_TASK": shape.cpus_per_task,
        b"SLURM_MEM_PER_CPU": shape.mem_per_cpu,
        b"SLURM_MEM_PER_GPU": shape.mem_per_gpu,
        b"SLURM_MEM_PER_NODE": shape.mem,
        b"SLURM_NTASKS_PER_GPU": shape.tasks_per_gpu,
        b"SLURM_NTASKS_PER_NODE": shape.tasks_per_node,
        b"SLURM_OVERCOMMIT": int(shape.overcommit),
    }
    return {name: os.fsencode(str(value)) for name, value in values.items() if value}
