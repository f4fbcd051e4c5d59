"""A batch script that runs its arguments once on every node of the allocation, and waits for all.

It is that of a fleet's allocations, and of `pilot --every-node`.
"""

import os
import select
import signal
import subprocess
import sys
import time
from typing import NamedTuple

from pilotage.backends.interface import BackendError
from pilotage.backends.slurm.allocation import Allocation, find_allocation
from pilotage.backends.slurm.launcher import PilotSteps, terminate_steps
from pilotage.core.process.signals import SignalInbox

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_STOP_PATIENCE, _STOP_AGAIN = 5.0, 0.5


class _Step(NamedTuple):
    job_id: str
    name: str
    process: "subprocess.Popen[bytes]"


def run_everywhere(allocation: Allocation, argv: list[str]) -> int:
    steps: list[_Step] = []
    # With --full or --batch Slurm signals no step. Leaving before the pilots would cut their grace short.
    with SignalInbox((*_SIGNALS, signal.SIGCHLD)) as signals:
        try:
            for component in allocation.components:
                planner = PilotSteps(component, os.environ)
                for nodes in planner.groups(component.nodes):
                    name = f"pilotage-{os.getpid()}-{len(steps)}"
                    steps.append(_Step(component.job_id, name, _start(*planner.command(nodes, argv, name))))
        except BackendError:
            _stop(steps)
            raise
        while _running(steps):
            select.select([signals], [], [])
            if set(signals.take()) - {signal.SIGCHLD}:
                _stop(steps)
    return max(abs(step.process.wait()) for step in steps)


def _start(command: list[str], env: dict[str, str]) -> "subprocess.Popen[bytes]":
    # `scancel --full` signals this process group, and srun would answer by killing its tasks outright.
    try:
        return subprocess.Popen(command, env=env, start_new_session=True)
    except OSError as error:
        raise BackendError(f"cannot run srun to start pilots: {error.strerror}") from None


def _running(steps: list[_Step]) -> list[_Step]:
    return [step for step in steps if step.process.poll() is None]


def _stop(steps: list[_Step]) -> None:
    """Slurm may not know a new step yet, or may not answer. In the end its srun is told instead."""
    give_up_at = time.monotonic() + _STOP_PATIENCE
    while (steps := _running(steps)) and time.monotonic() < give_up_at:
        for job_id in {step.job_id for step in steps}:
            told = terminate_steps(job_id, {step.name for step in steps if step.job_id == job_id})
            steps = [step for step in steps if step.name not in told]
        time.sleep(_STOP_AGAIN if steps else 0)
    for step in steps:
        step.process.terminate()


if __name__ == "__main__":
    if (found := find_allocation(os.environ)) is None:
        sys.exit("pilotage: a fleet's script must run as a Slurm batch job")
    sys.exit(run_everywhere(found, sys.argv[1:]))
