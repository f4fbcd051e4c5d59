"""Asking Slurm for a fleet's allocations, and following them. Users' arguments stay arguments."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pilotage.backends.slurm.allocation import MEGABYTE
from pilotage.backends.slurm.commands import SlurmError, SlurmRefusal, ask, run_command
from pilotage.backends.slurm.queries import FINAL_STATES, GIVEN_UP_STATES
from pilotage.core.errors import InputError
from pilotage.core.model.fleets import FleetSpec
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.process.interpreter import python_module
from pilotage.core.text import printable
from pilotage.core.units import parse_size

_OURS = {
    ("nodes", "N"): "give it to `fleet add` as --nodes",
    ("time", "t"): "give it to `fleet add` as --walltime",
    ("job-name", "J"): "a fleet finds its allocations by their name",
    ("array", "a"): "a fleet submits one allocation at a time",
    ("wait", "W"): "the matcher must not wait",
    ("wrap", ""): "a fleet brings its own script",
    ("test-only", ""): "`fleet add` tries the arguments by itself",
    ("quiet", "Q"): "the matcher must hear the job's ID",
}
_SIZES = (
    *(("cpus-per-task", "c"), ("ntasks", "n"), ("oversubscribe", "s")),
    *((name, "") for name in ("exclusive", "ntasks-per-node", "tasks-per-node", "cpus-per-gpu", "mincpus")),
)
# sbatch takes these variables for options, unless the option is given too.
_VARIABLES = {
    "exclusive": b"SBATCH_EXCLUSIVE",
    "cpus-per-gpu": b"SBATCH_CPUS_PER_GPU",
    "gpus": b"SBATCH_GPUS",
    "gpus-per-node": b"SBATCH_GPUS_PER_NODE",
    "gpus-per-task": b"SBATCH_GPUS_PER_TASK",
    "gres": b"SBATCH_GRES",
    "mem": b"SBATCH_MEM_PER_NODE",
    "mem-per-cpu": b"SBATCH_MEM_PER_CPU",
}
_BARRED_VARIABLES = (b"SBATCH_ARRAY_INX", b"SBATCH_WAIT")
_QUEUED_STATES = (
    *("PENDING", "CONFIGURING", "EXPEDITING", "REQUEUED"),
    *("REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"),
)
# After these, the controller may yet have taken the job.
_IN_DOUBT = re.compile("timed? ?out|socket|zero bytes|unexpected message|connection re", re.IGNORECASE)


class Listed(NamedTuple):
    id: str
    name: str
    nodes: int
    state: str
    reason: str
    nodelist: str = ""

    @property
    def is_over(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def is_queued(self) -> bool:
        return self.state in _QUEUED_STATES


def pilots_script(pilot_argv: Sequence[str]) -> bytes:
    argv = [*python_module("pilotage.backends.slurm.everywhere"), *pilot_argv]
    return os.fsencode(f"#!/bin/bash -p\nexec {shlex.join(argv)}\n")


def check_arguments(arguments: Sequence[bytes]) -> None:
    if b":" in arguments:
        raise InputError("a fleet's allocations cannot be heterogeneous: add a fleet for each kind of node")
    for (name, letter), instead in _OURS.items():
        if _value(arguments, name, letter) is not None:
            raise InputError(f"sbatch's --{name} cannot be among a fleet's arguments: {instead}")


def try_out(spec: FleetSpec) -> Resources:
    """Has Slurm check the arguments without queueing anything. Returns what a node is likely to offer."""
    environ = _environ(spec)
    try:
        said = "".join(ask([*_sbatch(spec, spec.nodes, "--test-only")], environ, spec.script, spec.cwd))
    except SlurmRefusal as refusal:
        if not refusal.said or _IN_DOUBT.search(refusal.said) or "unable to contact" in refusal.said.lower():
            raise
        raise InputError(f"Slurm refuses this fleet: {_one_line(refusal.said)}") from None
    found = re.search(r"using ([0-9]+) processors on nodes (\S+)", said)
    cpus, mem = max(int(found[1]) // spec.nodes, 1) if found else 1, 0
    with suppress(SlurmError, ValueError):
        listing = run_command(
            "sinfo",
            "--noheader",
            "--Node",
            "--format=%m",
            f"--nodes={found[2] if found else ''}",
            environ=environ,
        )
        mem = max(int(word.rstrip("+")) for word in listing.split()) * MEGABYTE
    with suppress(InputError):
        mem = parse_size(_option(spec, "mem", "") or "") or mem
    with suppress(InputError):
        mem = parse_size(_option(spec, "mem-per-cpu", "") or "") * cpus or mem
    return Resources(cpus * WHOLE, mem or 2**50, _gpus_per_node(spec) * WHOLE)


def submit(spec: FleetSpec, nodes: int) -> str:
    """The job's ID. After SlurmRefusal there is no job; after any other SlurmError, maybe."""
    if not os.path.isdir(spec.cwd):
        raise SlurmRefusal(f"{printable(os.fsdecode(spec.cwd))}, where the fleet was added, is gone", "")
    try:
        stdout, _ = ask(_sbatch(spec, nodes, "--parsable"), _environ(spec), spec.script, spec.cwd)
    except SlurmRefusal as refusal:
        if _IN_DOUBT.search(refusal.said):
            raise SlurmError(f"sbatch: {_one_line(refusal.said)}") from None
        raise
    answers = re.findall(r"^(?:Submitted batch job )?([0-9]+)(?:;[\w.-]+)?\s*$", stdout, re.MULTILINE)
    if not answers:
        raise SlurmError(f"sbatch gave no job ID: {_one_line(stdout) or 'it said nothing'}")
    return str(answers[-1])


def reach_of(spec: FleetSpec) -> tuple[object, ...]:
    """Fleets that agree in this are listed by one query."""
    return _cluster_flags(spec), spec.environment.get(b"PATH"), spec.environment.get(b"SLURM_CONF")


def list_jobs(specs: Sequence[FleetSpec]) -> list[Listed]:
    """By name, so that a job whose sbatch never answered is found too."""
    names = ",".join(spec.job_name for spec in specs)
    listing = run_command(
        *("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", f"--name={names}"),
        *("--format=%A|%j|%D|%T|%N|%r", *_cluster_flags(specs[0])),
        environ=_environ(specs[0]),
    )
    rows = re.findall(r"^([0-9]+)\|([^|]*)\|([0-9]+)[^|]*\|([A-Z_]+)\|([^|]*)\|(.*)$", listing, re.MULTILINE)
    return [
        Listed(job, name, int(nodes), state, printable(why, 200), nodelist)
        for job, name, nodes, state, nodelist, why in rows
        if state != "REVOKED"  # In a federation, the copy of a job that another cluster has started.
    ]


def has_stopped(spec: FleetSpec, job: Listed, nodes: int) -> bool:
    """Whether Slurm has seen the job's processes end on all the `nodes` that it began with.

    A node that failed is taken from the job, or is down, and may still run them.
    """
    if not job.is_over or job.state in GIVEN_UP_STATES or job.nodes < nodes or not job.nodelist:
        return False
    try:
        listing = run_command(
            *(
                "sinfo",
                "--noheader",
                "--all",
                "--format=%T",
                f"--nodes={job.nodelist}",
                *_cluster_flags(spec),
            ),
            environ=_environ(spec),
        )
    except SlurmError:
        return False
    # A star marks a node that does not respond.
    return bool(listing.strip()) and not re.search(r"^(down|drain|fail|unknown)|\*", listing, re.MULTILINE)


def cancel(spec: FleetSpec, job_ids: Iterable[str], only_pending: bool) -> None:
    """With no IDs, all of the fleet's. The name keeps a reused ID from hitting another job."""
    flags = [f"--user={os.getuid()}", f"--name={spec.job_name}", *["--state=PENDING"] * only_pending]
    run_command("scancel", *flags, *_cluster_flags(spec), *job_ids, environ=_environ(spec))


def _sbatch(spec: FleetSpec, nodes: int, mode: str) -> list[str]:
    # Left to itself, Slurm may give a single CPU of each node.
    whole_nodes = ["--exclusive"] * all(_option(spec, *size) is None for size in _SIZES)
    log = os.fsdecode(spec.log).replace("%", "%%")
    defaults = [f"--output={log}", "--open-mode=append", "--no-requeue", "--no-kill", *whole_nodes]
    defaults.append("--export=ALL")  # Sites set SBATCH_EXPORT=NONE, and pilots may need the user's modules.
    ours = [
        f"--job-name={spec.job_name}",
        f"--nodes={nodes}",
        f"--time={math.ceil(spec.walltime / 60)}",
        mode,
    ]
    # Ours come first as well: after a stray word, sbatch would take them for a script's arguments.
    return ["sbatch", *ours, *defaults, *map(os.fsdecode, spec.arguments), *ours]


def _environ(spec: FleetSpec) -> Mapping[str, str]:
    kept = (item for item in spec.environment.items() if item[0] not in _BARRED_VARIABLES)
    return {os.fsdecode(name): os.fsdecode(value) for name, value in kept}


def _cluster_flags(spec: FleetSpec) -> tuple[str, ...]:
    stated = (spec.environment.get(name, b"") for name in (b"SBATCH_CLUSTERS", b"SLURM_CLUSTERS"))
    clusters = _value(spec.arguments, "clusters", "M") or os.fsdecode(next(filter(None, stated), b""))
    return (f"--clusters={clusters}",) if clusters else ()


def _gpus_per_node(spec: FleetSpec) -> int:
    def count(text: str | None) -> int:
        kinds = (item.rpartition(":")[2] for item in text.split(",")) if text else ()
        return sum(int(last) if last.isdecimal() else 1 for last in kinds)

    gres = ",".join(
        item for item in (_option(spec, "gres", "") or "").split(",") if item.split(":")[0] == "gpu"
    )
    per_node = _option(spec, "gpus-per-node", "") or _option(spec, "gpus-per-task", "")
    return count(gres) or count(per_node) or -(-count(_option(spec, "gpus", "G")) // spec.nodes)


def _option(spec: FleetSpec, name: str, letter: str) -> str | None:
    given, inherited = _value(spec.arguments, name, letter), spec.environment.get(_VARIABLES.get(name, b""))
    return os.fsdecode(inherited) if given is None and inherited is not None else given


def _value(arguments: Sequence[bytes], name: str, letter: str) -> str | None:
    """That of an option's last mention, in any of its spellings."""
    words, value = [*map(os.fsdecode, arguments), ""], None
    for word, following in zip(words, words[1:], strict=False):  # noqa: RUF007
        if word == f"--{name}" or (letter and word == f"-{letter}"):
            value = following
        elif word.startswith(f"--{name}="):
            value = word.partition("=")[2]
        elif letter and word.startswith(f"-{letter}"):
            value = word[2:]
    return value


def _one_line(said: str) -> str:
    return printable("; ".join(line.strip() for line in said.strip().splitlines()), 500)
