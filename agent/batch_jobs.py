"""What a job that was written for `sbatch` gets beyond any job: its script, and Slurm's variables."""

import os

from msgspec import structs

from pilotage.ce.job import Job, plain_variables
from pilotage.ce.processes.spawn import DEFAULT_PATH
from pilotage.core.bash.quoting import quoted
from pilotage.core.model.batch_job import BatchJob, Export
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.spec import Blanks, Environment
from pilotage.core.payload.file_patterns import JobNames, expand_pattern

_OF_THE_NODE = (b"HOSTNAME", b"SLURMD_NODENAME", b"SLURM_CLUSTER_NAME", b"SLURM_CONF")
_OF_ANY_LOGIN = (b"HOME", b"LOGNAME", b"SHELL", b"USER")
_ALWAYS_EXPORTED = (b"SLURM_", b"PILOTAGE_")
# What the job was given wins over the profiles. Folders that were put before the default PATH stay first.
_LOG_IN = (
    b"""{
_given=$(export -p) _first=${PATH%%%s}
. /etc/profile
for _file in ~/.bash_profile ~/.bash_login ~/.profile; do [ -r "$_file" ] && { . "$_file"; break; }; done
_path=$PATH; eval "$_given"; cd "$PWD"; [ "$_first" = "$PATH" ] || PATH=$_first$_path
} </dev/null >/dev/null 2>&1"""
    % DEFAULT_PATH
)


def exported(environment: Environment, export: Export | None) -> Environment:
    """What a job takes of its submitter's variables. An array's are those of the submitter's own job."""
    if export is None or export.takes_all:
        return {name: value for name, value in environment.items() if not name.startswith(b"SLURM_ARRAY_")}
    names = {*_OF_ANY_LOGIN, *export.names}
    return {b"PATH": DEFAULT_PATH} | {
        name: value
        for name, value in exported(environment, None).items()
        if name in names or name.startswith(_ALWAYS_EXPORTED)
    }


def node_variables(described: Environment) -> Environment:
    """`described` is what any job is told of its allocation. A batch job is an allocation of its own."""
    host = os.fsencode(os.uname().nodename).partition(b".")[0]
    defaults = {b"HOSTNAME": host, b"SLURMD_NODENAME": host, b"SLURM_CLUSTER_NAME": b"pilotage"}
    return defaults | {name: described[name] for name in _OF_THE_NODE if name in described}


def as_batch_job(job: Job, batch_job: BatchJob, need: Resources, blanks: Blanks, restarts: int) -> Job:
    names, export = JobNames.of(batch_job, blanks), batch_job.export
    env = {
        **dict(export.values if export else ()),
        **_job_variables(batch_job, names, restarts),
        **_size_variables(batch_job, need),
        **batch_job.variables,
        **plain_variables(job.env),
    }
    steps = [_LOG_IN] if export and not export.takes_all else []
    if batch_job.stdin:
        steps.append(b"exec <" + quoted(expand_pattern(batch_job.stdin, names)))
    if job.setup:
        steps.append(job.setup)
    return structs.replace(
        job,
        script=batch_job.script,
        env=env,
        setup=b"\n".join(steps) or None,
        open_mode="append" if batch_job.append else "truncate",
        keeps_earlier=False,
    )


def _job_variables(batch_job: BatchJob, names: JobNames, restarts: int) -> Environment:
    return {
        **dict.fromkeys((b"SLURM_JOB_ID", b"SLURM_JOBID"), b"%d" % names.job),
        **dict.fromkeys((b"SLURM_JOB_NODELIST", b"SLURM_NODELIST"), names.node),
        **dict.fromkeys((b"SLURM_GTIDS", b"SLURM_LOCALID", b"SLURM_NODEID", b"SLURM_PROCID"), b"0"),
        **({b"SLURM_RESTART_COUNT": b"%d" % restarts} if restarts else {}),
        b"ENVIRONMENT": b"BATCH",
        b"SLURM_JOB_GID": b"%d" % os.getgid(),
        b"SLURM_JOB_NAME": names.name,
        b"SLURM_JOB_PARTITION": b"pilotage",
        b"SLURM_JOB_UID": b"%d" % os.getuid(),
        b"SLURM_JOB_USER": names.user,
        b"SLURM_PRIO_PROCESS": b"0",
        b"SLURM_SUBMIT_DIR": batch_job.submit_dir,
        b"SLURM_SUBMIT_HOST": batch_job.submit_host,
    }


def _size_variables(batch_job: BatchJob, need: Resources) -> Environment:
    shape, cpus, gpus = batch_job.shape, need.cpus // WHOLE, need.gpus // WHOLE
    tasks = shape.tasks or shape.tasks_per_node or gpus * (shape.tasks_per_gpu or 0)
    numbers = {
        b"SLURM_CPUS_ON_NODE": cpus,
        b"SLURM_GPUS_ON_NODE": gpus,
        b"SLURM_JOB_CPUS_PER_NODE": cpus,
        b"SLURM_JOB_NUM_NODES": 1,
        b"SLURM_NNODES": 1,
        b"SLURM_NPROCS": tasks,
        b"SLURM_NTASKS": tasks,
        b"SLURM_TASKS_PER_NODE": tasks or max(cpus // (shape.cpus_per_task or 1), 1),
    }
    return {name: b"%d" % number for name, number in numbers.items() if number}
