"""The step through which Slurm itself starts an MPI job's ranks, and what it tells each of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pilotage.backends.interface import MpiStarter
from pilotage.backends.slurm.allocation import HET_GROUP
from pilotage.backends.slurm.environment import describes_node
from pilotage.backends.slurm.queries import run_command
from pilotage.core.errors import InputError
from pilotage.core.payload.stand_ins import real_command, with_real_commands

_PLUGINS = {"mpich": "pmi2", "openmpi": "pmix"}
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


class SrunMpiStarter(MpiStarter):
    place_query = f'echo "$SLURMD_NODENAME" "$SLURM_JOB_ID" "${HET_GROUP}"'

    def command(
        self, places: Sequence[str], hostfile: Path, family: str | None, environ: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """With no `family`, the site's default plugin is used."""
        answers = [place.split() for place in places]
        if any(len(words) < 2 for words in answers):
            raise InputError("the ranks must be started by srun, but a pilot is in no Slurm allocation")
        (job_id, *het_group), *others = {tuple(words[1:]) for words in answers}
        if others:
            raise InputError("srun cannot start ranks in several allocations: add --mpi srun to keep to one")
        if not real_command("srun"):
            raise InputError("srun is not on the job's PATH")
        hostfile.write_text("".join(f"{words[0]}\n" for words in answers))
        command = ["srun", f"--jobid={job_id}", f"--ntasks={len(places)}", *_OPTIONS]
        command += [f"--het-group={group}" for group in het_group]
        if family and "SLURM_MPI_TYPE" not in environ and not (family == "mpich" and _is_cray(environ)):
            command.append(f"--mpi={_PLUGINS[family]}")
        # Slurm would make the launcher's TMPDIR on every node.
        kept = {
            name: value
            for name, value in with_real_commands(environ).items()
            if name == "SLURM_NETWORK" or not (describes_node(name) or name == "TMPDIR")
        }
        return command, kept | {"SLURM_HOSTFILE": str(hostfile)}

    def passes_to_rank(self, variable: bytes) -> bool:
        """A rank's size and its array are its job's, and not the task's."""
        is_the_jobs = variable.startswith((*_SIZE_PREFIXES, b"SLURM_ARRAY_"))
        return variable.startswith(_STEP_PREFIXES) and not is_the_jobs

    def advice_for(self, family: str) -> str:
        return f"srun's MPI plugin does not serve: add --env SLURM_MPI_TYPE={_PLUGINS[family]}"


def _is_cray(environ: Mapping[str, str]) -> bool:
    """There, a program that was built with MPICH is run with Cray's library."""
    lines = run_command("scontrol", "show", "config", environ=environ).splitlines()
    return ["MpiDefault", "=", "cray_shasta"] in map(str.split, lines)
