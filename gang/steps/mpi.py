"""MPI in a step: the program's own launcher starts a proxy for each task, and the task takes its place."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import NODE_ROLE
from pilotage.core.text import printable
from pilotage.gang.mpi.detection import BatchStart, Mpiexec, choose, linked_mpi, mpi_of
from pilotage.gang.steps.allocation import STEPS_VARIABLE, JobAllocation
from pilotage.gang.steps.placement import Holding

_PLUGINS = {"pmi2": "mpich", "pmix": "openmpi", "cray": None, "": None}


def launcher_for(command: Sequence[bytes], plugin: str | None, tasks: int) -> Mpiexec | None:
    """The MPI that the program is linked with counts, and failing that the one which `--mpi` suggests."""
    words = [*map(os.fsdecode, command)]
    if (kind := (plugin or "").partition("_")[0]) not in _PLUGINS:
        raise InputError(f"--mpi: '{printable(plugin or '', 80)}' is none of pmi2, pmix and none")
    # Open MPI 4 needs a launcher even for one task. But a script that got one could not call `mpirun`.
    linked = linked_mpi(words) if tasks > 1 else mpi_of(shutil.which(words[0]) or words[0])
    if not (linked or _PLUGINS[kind]):
        return None
    try:
        launcher = choose(words, None if linked else _PLUGINS[kind], linked)
    except InputError:
        return None  # The program may never call MPI. If it does, that is caught.
    if isinstance(launcher, BatchStart):
        raise InputError("only the site's srun can start Cray's MPI: run it with `pilotage run --ranks N`")
    return launcher


def start_launcher(
    launcher: Mpiexec, job: JobAllocation, room: Sequence[Holding], mpi_id: str
) -> subprocess.Popen[bytes]:
    # Most steps can start without these imports.
    from pilotage.gang.mpi.hosts import RankPlaces
    from pilotage.gang.mpi.launcher import matchers_network, mpiexec_command, proxy_command

    nodes = dict(sorted((rank, holding.node) for holding in room for rank in holding.ranks))
    hosts = {at: job.nodes[at].host for at in (job.here, *nodes.values())}
    places = RankPlaces([*nodes.values()], job.here, hosts, NODE_ROLE, {at: at for at in nodes.values()})
    folder = Path(os.fsdecode(os.environb[STEPS_VARIABLE])).with_name(f"mpi-{mpi_id}")
    folder.mkdir()
    address = matchers_network() if len(job.nodes) > 1 else "127.0.0.1"
    words, env = mpiexec_command(launcher, folder, places, address)
    words += proxy_command(mpi_id, launcher.family)
    return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=2, env=env, process_group=0)
