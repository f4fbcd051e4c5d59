"""The step that runs one pilot on each node of an allocation."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from pilotage.slurm.allocation import Allocation
from pilotage.slurm.commands import SlurmError, run_command
from pilotage.slurm.environment import describes_step
from pilotage.slurm.queries import gpus_by_node

_OPTIONS = (
    # All that the job holds on each node, without keeping a restarted pilot or a job's own srun waiting.
    "--overlap",
    "--whole",
    "--mem=0",
    "--cpu-bind=none",
    # Pilots are independent: neither a dead one nor a failed node ends the others.
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--no-kill",
    "--mpi=none",
    "--export=ALL",
    "--input=none",
    "--quiet",  # Errors are still printed.
)


def pilot_step(
    allocation: Allocation, nodes: Sequence[str], argv: Sequence[str], environ: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The srun command, and its environment, that runs `argv` once on each of `nodes`.

    A step has the same number of GPUs on every node; `step_groups` says how to leave none unused.
    """
    command = [
        "srun",
        f"--jobid={allocation.job_id}",
        f"--nodes={len(nodes)}",
        f"--ntasks={len(nodes)}",
        *_OPTIONS,
    ]
    if set(nodes) != set(allocation.nodes):
        command.append(f"--nodelist={','.join(nodes)}")
    if gpus := _gpus_to_ask_for(allocation, environ):
        fewest = min(gpus.get(node, 0) for node in nodes)
        request = f"--gpus={fewest}" if len(nodes) == 1 else f"--gres=gpu:{fewest}"
        command.append(request if fewest else "--gres=none")
    if ":" in argv:  # srun would begin a second step there, so hide it from srun in a shell's quotes.
        argv = ["/bin/bash", "-pc", f"exec {shlex.join(argv)}"]
    return [*command, *argv], {name: value for name, value in environ.items() if not describes_step(name)}


def step_groups(allocation: Allocation, environ: Mapping[str, str]) -> list[tuple[str, ...]]:
    """The nodes that can share a step: all of them, unless they hold different numbers of GPUs."""
    gpus = _gpus_to_ask_for(allocation, environ)
    alike: dict[int, list[str]] = {}
    for node in allocation.nodes:
        alike.setdefault(gpus.get(node, 0), []).append(node)
    groups: list[tuple[str, ...]] = []
    poorer = 0
    for _, nodes in sorted(alike.items()):
        # Slurm 22.05 may refuse a request per node unless the step outnumbers the poorer nodes.
        groups += [tuple(nodes)] if len(nodes) > poorer else [(node,) for node in nodes]
        poorer += len(nodes)
    return groups


def signal_step(job_id: str, step_id: str, signal_name: str) -> bool:
    """Signal the tasks of a step, if any are left. False if Slurm could not be asked.

    A signal to srun itself would not do: srun answers SIGTERM by killing its tasks outright.
    """
    try:
        run_command("scancel", f"--signal={signal_name.removeprefix('SIG')}", f"{job_id}.{step_id}")
    except SlurmError as error:
        # Once any node's task has ended, scancel says that there is no such job, yet signals the rest.
        return "Invalid job id" in str(error)
    return True


def terminate_steps(job_id: str, srun_pids: set[int]) -> set[int]:
    """SIGTERM to the tasks of these sruns of this host. Returns those for which Slurm took the order."""
    try:
        listing = run_command("scontrol", "--oneliner", "show", "step", job_id)
    except SlurmError:
        return set()
    steps = re.findall(r"^StepId=\S+\.([0-9]+) .* SrunHost:Pid=(\S+):([0-9]+)", listing, re.MULTILINE)
    here = os.uname().nodename.partition(".")[0]
    return {
        int(pid)
        for step, host, pid in steps
        if host.partition(".")[0] == here and int(pid) in srun_pids and signal_step(job_id, step, "TERM")
    }


def _gpus_to_ask_for(allocation: Allocation, environ: Mapping[str, str]) -> dict[str, int]:
    """GPUs by node; empty if the job shows no sign of any, or if Slurm does not say."""
    # A step inherits what the job asked for: a single GPU under --gpus-per-task, and none of those that
    # came unasked with --exclusive.
    signs = ("SLURM_JOB_GPUS", "SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET")
    if not any(name in environ for name in signs) and "gpu" not in environ.get("SLURM_TRES_PER_TASK", ""):
        return {}
    try:
        gpus = gpus_by_node(allocation.job_id)
    except SlurmError:
        return {}
    return gpus if any(gpus.values()) else {}
