"""A fleet's batch script: runs its arguments once on every node of the allocation, and waits for all."""

import os
import signal
import subprocess
import sys

from pilotage.slurm.allocation import find_allocation
from pilotage.slurm.srun import pilot_step, step_groups


def main(argv: list[str]) -> int:
    allocation = find_allocation(os.environ)
    if allocation is None:
        sys.exit("pilotage: a fleet's script must run as a Slurm batch job")
    # Slurm signals the pilots itself. Leaving before them would cut their grace short.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    steps = [pilot_step(allocation, nodes, argv, os.environ) for nodes in step_groups(allocation, os.environ)]
    processes = [subprocess.Popen(command, env=environ) for command, environ in steps]
    return max([abs(process.wait()) for process in processes])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
