"""What `squeue` can show of a job."""

import math
import os

from pilotage.integrations.slurm.listings import CLUSTER
from pilotage.integrations.slurm.listings.columns import Field, FieldTable
from pilotage.integrations.slurm.listings.jobs import ListedJob, group_name, user_name
from pilotage.integrations.slurm.listings.notation import pairs, short_duration, size, trackable

NULL = "(null)"
_MIDDLE_PRIORITY = 2**31
_EXPLAINED = ("PD", "F", "TO", "OOM")


def priority(job: ListedJob) -> int:
    return min(max(_MIDDLE_PRIORITY + job.template.needs.priority, 1), 2**32 - 1)


def gpus_asked(count: int | None, absent: str = "N/A") -> str:
    return f"gres:gpu:{count}" if count else absent


def _time_left(job: ListedJob) -> int | None:
    return job.limit and max(job.limit - job.elapsed, 0)


def _end(job: ListedJob) -> str:
    return job.calendar.show(job.expected_end, "NONE" if job.started else "N/A")


def _reason_or_nodes(job: ListedJob) -> str:
    return f"({job.state.reason})" if job.state.code in _EXPLAINED else job.node_list


def _labelled(names: str, header: str, flag: str, absent: str = NULL) -> Field[ListedJob]:
    return Field(names, header, lambda job: job.label(flag, absent))


def _fixed(names: str, header: str, value: object) -> Field[ListedJob]:
    return Field(names, header, lambda _: value)


def job_fields(unit: str) -> FieldTable[ListedJob]:
    """Sizes are in `unit`, if that is not empty."""
    memory = Field[ListedJob](
        "m minmemory", "MIN_MEMORY", lambda job: size(job.least_memory, unit), lambda job: job.least_memory
    )
    return FieldTable("job", memory, *_FIELDS)


_FIELDS: list[Field[ListedJob]] = [
    Field(
        "i jobarrayid",
        "JOBID",
        lambda job: job.full_id,
        lambda job: (job.array_id or job.id, job.indices[:1]),
    ),
    Field("A jobid", "JOBID", lambda job: job.id),
    Field("F arrayjobid", "ARRAY_JOB_ID", lambda job: job.array_id or job.id),
    Field("K arraytaskid", "ARRAY_TASK_ID", lambda job: job.task_ids or "N/A", lambda job: job.indices[:1]),
    Field("j name", "NAME", lambda job: job.name),
    Field("t statecompact", "ST", lambda job: job.state.code),
    Field("T state", "STATE", lambda job: job.state.name),
    Field("r reason", "REASON", lambda job: job.state.reason),
    Field("R reasonlist", "NODELIST(REASON)", _reason_or_nodes),
    Field("E dependency", "DEPENDENCY", lambda job: job.dependency or NULL),
    Field("exit_code", "EXIT_CODE", lambda job: job.wait_status),
    Field("restartcnt", "RESTART_COUNT", lambda job: job.restarts),
    Field("requeue", "REQUEUE", lambda job: int(job.may_requeue)),
    Field("p priority", "PRIORITY", lambda job: f"{priority(job) / (2**32 - 1):.14f}", priority),
    Field("Q prioritylong", "PRIORITY", priority),
    Field("y nice", "NICE", lambda job: -job.template.needs.priority),
    # Times.
    Field(
        "V submittime", "SUBMIT_TIME", lambda job: job.calendar.show(job.submitted), lambda job: job.submitted
    ),
    Field("eligibletime", "ELIGIBLE_TIME", lambda job: job.calendar.show(job.eligible, "N/A")),
    Field(
        "S starttime",
        "START_TIME",
        lambda job: job.calendar.show(job.started or job.ended, "N/A"),
        lambda job: job.started or math.inf,
    ),
    Field("e endtime", "END_TIME", _end, lambda job: job.expected_end or math.inf),
    Field("M timeused", "TIME", lambda job: short_duration(job.elapsed), lambda job: job.elapsed),
    Field(
        "l timelimit", "TIME_LIMIT", lambda job: short_duration(job.limit), lambda job: job.limit or math.inf
    ),
    Field(
        "L timeleft",
        "TIME_LEFT",
        lambda job: short_duration(_time_left(job)),
        lambda job: _time_left(job) if job.limit else math.inf,
    ),
    Field("mintime", "TIME_MIN", lambda job: short_duration(int(job.template.needs.min_time or 0))),
    Field(
        "pendingtime",
        "PENDING_TIME",
        lambda job: max((job.started or job.ended or int(job.calendar.now)) - job.submitted, 0),
    ),
    # Sizes and places.
    Field("C numcpus maxcpus", "CPUS", lambda job: job.cpus),
    Field("c mincpus", "MIN_CPUS", lambda job: job.least_cpus),
    Field("cpus-per-task", "CPUS_PER_TASK", lambda job: job.shape.cpus_per_task or 1),
    Field("numtasks", "TASKS", lambda job: job.shape.task_count),
    Field("ntpernode", "NTASKS_PER_NODE", lambda job: job.shape.tasks_per_node or 0),
    Field("D numnodes", "NODES", lambda job: job.node_count),
    Field("b tres-per-node gres", "TRES_PER_NODE", lambda job: gpus_asked(job.shape.gpus_per_node)),
    Field("tres-per-job", "TRES_PER_JOB", lambda job: gpus_asked(job.shape.gpus)),
    Field("tres-per-task", "TRES_PER_TASK", lambda job: gpus_asked(job.shape.gpus_per_task)),
    Field("tres-alloc tres", "TRES_ALLOC", lambda job: pairs(trackable(job.resources, job.node_count))),
    Field("N nodelist", "NODELIST", lambda job: job.node_list),
    Field("B batchhost", "EXEC_HOST", lambda job: job.nodes[0] if job.nodes else "n/a"),
    Field("o command", "COMMAND", lambda job: job.command or NULL),
    Field("Z workdir", "WORK_DIR", lambda job: job.folder),
    Field("stdin", "STDIN", lambda job: job.files[0]),
    Field("stdout", "STDOUT", lambda job: job.files[1]),
    Field("stderr", "STDERR", lambda job: job.files[2]),
    # What the job only said of itself.
    Field("P partition", "PARTITION", lambda job: job.partition),
    _labelled("a account", "ACCOUNT", "account"),
    _labelled("k comment", "COMMENT", "comment"),
    _labelled("f feature", "FEATURES", "constraint"),
    _labelled("q qos", "QOS", "qos", "normal"),
    _labelled("v reservation", "RESERVATION", "reservation"),
    _labelled("w wckey", "WCKEY", "wckey"),
    _labelled("W licenses", "LICENSES", "licenses"),
    _labelled("n reqnodes", "REQ_NODES", "nodelist", ""),
    _labelled("x", "EXC_NODES", "exclude", ""),
    # What is the same for all of our jobs.
    Field("u username", "USER", lambda _: user_name()),
    Field("g groupname", "GROUP", lambda _: group_name()),
    _fixed("U userid", "UID", os.getuid()),
    _fixed("G groupid", "GROUP", os.getgid()),
    _fixed("cluster", "CLUSTER", CLUSTER),
    _fixed("batchflag", "BATCH_FLAG", 1),
    _fixed("d mintmpdisk", "MIN_TMP_DISK", 0),
    _fixed("h oversubscribe", "OVER_SUBSCRIBE", "OK"),
    _fixed("s selectjobinfo", "", ""),
    _fixed("z sct", "S:C:T", "*:*:*"),
    _fixed("H sockets", "SOCKETS_PER_NODE", "*"),
    _fixed("I cores", "CORES_PER_SOCKET", "*"),
    _fixed("J threads", "THREADS_PER_CORE", "*"),
    _fixed("O contiguous", "CONTIGUOUS", 0),
    _fixed("X corespec", "CORE_SPEC", "N/A"),
    _fixed("Y schednodes", "SCHEDNODES", NULL),
]
