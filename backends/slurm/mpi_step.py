"""The step through which Slurm itself starts an MPI job's ranks, and what it tells each of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pilotage.backends.commands import run_command
from pilotage.backends.slurm.environment import describes_node

PLUGINS = {"mpich": "pmi2", "openmpi": "pmix"}
_OPTIONS = (
    "--job-name=pilotage-mpi",
    "--distribution=arbitrary",
    # The pilots' steps hold the nodes already, and these tasks need nothing of their own.
    "--overlap",
    "--overcommit",
    "--mem=0",
    "--gres=none",
    "--kill-on-bad-exit=1",
    "--wait=0",
    "--export=ALL",
    "--quiet",  # Errors are still printed.
)
# PALS is Cray's start-up, and Slingshot its network.
_STEP_PREFIXES = (b"SLURM_", b"PALS_", b"SLINGSHOT_")
_SIZE_PREFIXES = (b"SLURM_CPUS_", b"SLURM_JOB_CPUS_", b"SLURM_MEM_", b"SLURM_GPU", b"SLURM_GRES")


def mpi_step(
    job_id: str,
    het_group: str | None,
    nodes: Sequence[str],
    hostfile: Path,
    family: str | None,
    environ: Mapping[str, str],
) -> tuple[list[str], dict[str, str]]:
    """The start of the srun command that puts rank N on `nodes[N]`, and its environment.

    `family` is the program's MPI. With None, the site's default plugin is used.
    """
    hostfile.write_text("".join(f"{node}\n" for node in nodes))
    command = ["srun", f"--jobid={job_id}", f"--ntasks={len(nodes)}", *_OPTIONS]
    if het_group is not None:
        command.append(f"--het-group={het_group}")
    if family and "SLURM_MPI_TYPE" not in environ and not (family == "mpich" and _is_cray(environ)):
        command.append(f"--mpi={PLUGINS[family]}")
    # Slurm would make the launcher's TMPDIR on every node.
    kept = {
        name: value
        for name, value in environ.items()
        if name == "SLURM_NETWORK" or not (describes_node(name) or name == "TMPDIR")
    }
    return command, kept | {"SLURM_HOSTFILE": str(hostfile)}


def tells_of_step(name: bytes) -> bool:
    """Whether a rank takes this variable from its task. Its size and its array are not the task's."""
    return name.startswith(_STEP_PREFIXES) and not name.startswith((*_SIZE_PREFIXES, b"SLURM_ARRAY_"))


def _is_cray(environ: Mapping[str, str]) -> bool:
    """There, a program that was built with MPICH is run with Cray's library."""
    lines = run_command("scontrol", "show", "config", environ=environ).splitlines()
    return ["MpiDefault", "=", "cray_shasta"] in map(str.split, lines)
