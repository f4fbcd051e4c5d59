"""Questions to Slurm's controller. Each blocks until it is answered or its deadline passes."""

import re
from collections.abc import Iterable

from pilotage.backends.slurm.commands import SlurmError, SlurmRefusal, run_command
from pilotage.backends.slurm.hostlist import expand_hostlist

__all__ = [
    "SlurmError",
    "end_time",
    "gpus_by_node",
    "job_is_alive",
    "kill_wait",
    "step_has_ended",
    "steps_by_name",
]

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
GIVEN_UP_STATES = frozenset({"BOOT_FAIL", "NODE_FAIL"})


def end_time(job_id: str) -> float | None:
    """When the job's time runs out, in epoch seconds, or None if it has no limit. Raises SlurmError."""
    match _job_fields(job_id, "%l %e"):
        case ["UNLIMITED", _] | [_, "NONE"]:  # Some versions end an unlimited job a year from its start.
            return None
        case [_, end] if end.isdecimal():
            return float(end)
        case fields:
            raise SlurmError(f"squeue gave no end time for job {job_id}: {' '.join(fields) or 'not listed'}")


def kill_wait() -> float | None:
    """The site's seconds between SIGTERM and SIGKILL, or None if Slurm does not say."""
    try:
        config = run_command("scontrol", "show", "config")
    except SlurmError:
        return None
    match = re.search(r"^KillWait\s*=\s*([0-9]+)", config, re.MULTILINE)
    return float(match[1]) if match else None


def job_is_alive(job_id: str) -> bool | None:
    """Whether the job has yet to end (pending and completing jobs have), or None if Slurm cannot tell."""
    try:
        fields = _job_fields(job_id, "%T")
    except SlurmError as error:
        return False if "Invalid job id" in str(error) else None
    return bool(fields) and fields[0] not in FINAL_STATES


def gpus_by_node(job_id: str) -> dict[str, int]:
    """How many GPUs the job holds on each of its nodes. Raises SlurmError."""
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
    """The numbers of the job's present steps. Raises SlurmError."""
    try:
        # Not squeue, which omits the steps that a job manages itself (enable_stepmgr).
        listing = run_command("scontrol", "--oneliner", "show", "step", job_id)
    except SlurmRefusal as refusal:
        if re.search(r"^Job step \S+ not found", refusal.stdout, re.MULTILINE):
            return {}
        raise
    steps = re.findall(r"^StepId=\S+\.([0-9]+) .* Name=(\S+)", listing, re.MULTILINE)
    return {name: number for number, name in steps}


def step_has_ended(job_id: str, name: str, nodes: Iterable[str]) -> bool:
    """Whether Slurm has seen the step's tasks end on all of `nodes`. False in any doubt."""
    try:
        if name in steps_by_name(job_id):
            return False
        # Slurm also drops a step when its node fails, and then takes that node from the job.
        state, nodelist = _job_fields(job_id, "%T %N")
        is_settled = state == "RUNNING" or state in FINAL_STATES - GIVEN_UP_STATES
        return is_settled and set(nodes) <= set(expand_hostlist(nodelist))
    except (SlurmError, ValueError):
        return False


def _job_fields(job_id: str, columns: str) -> list[str]:
    """The job's line of squeue, in words; empty if it has none."""
    listing = run_command(
        "squeue", "--noheader", "--all", "--states=all", f"--jobs={job_id}", f"--format=%A {columns}"
    )
    # One element of an array has the ID of the whole, and asking for it lists them all.
    rows = (line.split() for line in listing.splitlines())
    return next((row[1:] for row in rows if row[:1] == [job_id]), [])
