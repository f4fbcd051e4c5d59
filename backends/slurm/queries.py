"""Questions to Slurm's controller. Each blocks until it is answered or its deadline passes."""

import os
import re
from collections.abc import Mapping, Sequence

from pilotage.backends.commands import CommandFailed, run_with_deadline
from pilotage.backends.interface import BackendError
from pilotage.core.hostlist import expand_hostlist

FINAL_STATES = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
# Slurm has given up on a node, and has not seen the job's processes there end.
_GIVEN_UP_STATES = frozenset({"BOOT_FAIL", "NODE_FAIL"})


def run_command(*argv: str, environ: Mapping[str, str] = os.environ) -> str:
    """The stdout of a Slurm command. Warnings on stderr count only if the command fails."""
    # A user's default filters would hide the job that we ask about.
    preferences = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SINFO_", "SLURM_CLUSTERS")
    kept = {name: value for name, value in environ.items() if not name.startswith(preferences)}
    return run_with_deadline(argv, kept | {"SLURM_TIME_FORMAT": "%s"})[0]


def end_time(job_id: str) -> float | None:
    """When the job's time runs out, in epoch seconds, or None if it has no limit. Raises BackendError."""
    match _job_fields(job_id, "%l %e"):
        case ["UNLIMITED", _] | [_, "NONE"]:  # Some versions end an unlimited job a year from its start.
            return None
        case [_, end] if end.isdecimal():
            return float(end)
        case fields:
            raise BackendError(
                f"squeue gave no end time for job {job_id}: {' '.join(fields) or 'not listed'}"
            )


def kill_wait() -> float | None:
    """The site's seconds between SIGTERM and SIGKILL, or None if Slurm does not say."""
    try:
        config = run_command("scontrol", "show", "config")
    except BackendError:
        return None
    match = re.search(r"^KillWait\s*=\s*([0-9]+)", config, re.MULTILINE)
    return float(match[1]) if match else None


def job_is_alive(job_id: str) -> bool | None:
    """Whether the job has yet to end (pending and completing jobs have), or None if Slurm cannot tell."""
    try:
        fields = _job_fields(job_id, "%T")
    except BackendError as error:
        return False if "Invalid job id" in str(error) else None
    return bool(fields) and fields[0] not in FINAL_STATES


def was_requeued(job_id: str, restarts: int) -> bool:
    """Whether the run which followed that many restarts is over. A requeued job keeps its ID."""
    try:
        listing = run_command(
            "squeue", "--noheader", "--all", f"--jobs={job_id}", "--Format=JobID,RestartCnt"
        )
    except BackendError:
        return False
    rows = (line.split() for line in listing.splitlines())
    return any(row[0] == job_id and int(row[1]) > restarts for row in rows if row[1:] and row[1].isdecimal())


def gpus_by_node(job_id: str) -> dict[str, int]:
    """How many GPUs the job holds on each of its nodes. Raises BackendError."""
    records = re.split(
        r"^JobId=", run_command("scontrol", "--details", "show", "job", job_id), flags=re.MULTILINE
    )
    record = next((record for record in records if record.startswith(f"{job_id} ")), "")
    counts: dict[str, int] = {}
    for nodes, gres in re.findall(r"^\s+Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", record, re.MULTILINE):
        # Such as gpu:2(IDX:0-1), or gpu:a100:1(IDX:0),gpu:v100:2(IDX:1-2).
        count = sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,()]+)?:([0-9]+)(?=[(,]|$)", gres)))
        counts |= dict.fromkeys(expand_hostlist(nodes), count)
    return counts


def steps_by_name(job_id: str) -> dict[str, str]:
    """The numbers of the job's present steps. Raises BackendError."""
    try:
        # Not squeue, which omits the steps that a job manages itself (enable_stepmgr).
        listing = run_command("scontrol", "--oneliner", "show", "step", job_id)
    except CommandFailed as refusal:
        if re.search(r"^Job step \S+ not found", refusal.stdout, re.MULTILINE):
            return {}
        raise
    steps = re.findall(r"^StepId=\S+\.([0-9]+) .* Name=(\S+)", listing, re.MULTILINE)
    return {name: number for number, name in steps}


def step_has_ended(job_id: str, name: str, nodes: Sequence[str]) -> bool:
    """Whether Slurm has seen the step's tasks end on all of `nodes`. False in any doubt."""
    try:
        if name in steps_by_name(job_id):
            return False
        state, nodelist = _job_fields(job_id, "%T %N")
        is_settled = state == "RUNNING" or state in FINAL_STATES
        return is_settled and set(nodes) <= _trusted_nodes(state, nodelist)
    except (BackendError, ValueError):
        return False


def job_has_stopped(job_id: str, nodes: int, flags: Sequence[str], environ: Mapping[str, str]) -> bool:
    """Whether Slurm has seen the job's processes end on that many nodes. False in any doubt."""
    try:
        state, nodelist = _job_fields(job_id, "%T %N", flags, environ)
        return state in FINAL_STATES and len(_trusted_nodes(state, nodelist, flags, environ)) >= nodes
    except (BackendError, ValueError):
        return False


def _trusted_nodes(
    state: str, nodelist: str, flags: Sequence[str] = (), environ: Mapping[str, str] = os.environ
) -> set[str]:
    """The job's nodes on which Slurm's word that something has ended means that its processes are gone.

    Slurm also ends jobs and steps when it gives up on a node, which may still run them. Such a node is taken
    from the job, or is down, or is drained because its processes could not be killed.
    """
    if state in _GIVEN_UP_STATES:
        return set()
    query = ("sinfo", "--noheader", "--all", "--Node", "--format=%N %T", f"--nodes={nodelist}")
    listing = run_command(*query, *flags, environ=environ)
    # A star marks a node that does not respond.
    healthy = re.findall(r"^(\S+) (?!down|drain|fail|unknown)[^\s*]+$", listing, re.MULTILINE)
    return set(healthy) & set(expand_hostlist(nodelist))


def _job_fields(
    job_id: str, columns: str, flags: Sequence[str] = (), environ: Mapping[str, str] = os.environ
) -> list[str]:
    """The job's line of squeue, in words; empty if it has none."""
    query = ("squeue", "--noheader", "--all", "--states=all", f"--jobs={job_id}", f"--format=%A {columns}")
    listing = run_command(*query, *flags, environ=environ)
    # One element of an array has the ID of the whole, and asking for it lists them all. In a federation, the
    # copy of a job that another cluster has started is REVOKED.
    rows = (line.split() for line in listing.splitlines())
    return next((row[1:] for row in rows if row[:1] == [job_id] and "REVOKED" not in row), [])
