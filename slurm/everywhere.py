"""A batch script that runs its arguments once on every node of the allocation, and waits for all.

It is that of a fleet's allocations, and of `pilot --every-node`.
"""

import os
import signal
import subprocess
import sys

from pilotage.slurm.allocation import Allocation, find_allocation
from pilotage.slurm.commands import SlurmError
from pilotage.slurm.srun import PilotSteps, terminate_steps

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_everywhere(allocation: Allocation, argv: list[str]) -> int:
    steps: dict[str, set[str]] = {}  # Their names, by job.
    commands: list[tuple[list[str], dict[str, str]]] = []
    for component in allocation.components:
        planner = PilotSteps(component, os.environ)
        for nodes in planner.groups(component.nodes):
            name = f"pilotage-{os.getpid()}-{len(commands)}"
            steps.setdefault(component.job_id, set()).add(name)
            commands.append(planner.command(nodes, argv, name))
    # `scancel --full` signals this process group, and srun would answer by killing its tasks outright.
    try:
        processes = [subprocess.Popen(command, env=env, start_new_session=True) for command, env in commands]
    except OSError as error:
        raise SlurmError(f"cannot run srun to start pilots: {error.strerror}") from None

    def stop_pilots(*_: object) -> None:
        for job_id, names in steps.items():
            terminate_steps(job_id, names)

    # With --full or --batch Slurm signals no step. Leaving before the pilots would cut their grace short.
    for number in _SIGNALS:
        signal.signal(number, stop_pilots)
    return max([abs(process.wait()) for process in processes])


if __name__ == "__main__":
    if (found := find_allocation(os.environ)) is None:
        sys.exit("pilotage: a fleet's script must run as a Slurm batch job")
    sys.exit(run_everywhere(found, sys.argv[1:]))
