"""Slurm's commands can hang, so a thread runs them, one at a time and in order, and the loop never waits."""

import threading
from collections import deque
from collections.abc import Iterator
from queue import SimpleQueue

from msgspec import Struct

from pilotage.backends.slurm import batch
from pilotage.backends.slurm.batch import Listed
from pilotage.backends.slurm.commands import SlurmError, SlurmRefusal
from pilotage.core.model.fleets import FleetSpec


class Submit(Struct, frozen=True):
    fleet: int
    spec: FleetSpec
    nodes: int


class Cancel(Struct, frozen=True):
    fleet: int
    spec: FleetSpec
    jobs: list[str]


class Survey(Struct, frozen=True):
    specs: dict[int, FleetSpec]
    with_pilots: dict[str, int] = {}
    """The allocations that have a pilot, and how many nodes each was submitted with."""


Errand = Submit | Cancel | Survey


class Reply(Struct, frozen=True):
    errand: Errand
    job: str | None = None
    listed: list[Listed] = []
    error: str | None = None
    in_doubt: bool = False
    """Slurm may have done it although it failed."""
    stopped: list[Listed] = []
    """The allocations with a pilot of which no process is left."""


def carry_out(errand: Errand) -> Reply:
    try:
        match errand:
            case Submit():
                return Reply(errand, job=batch.submit(errand.spec, errand.nodes))
            case Cancel():
                batch.cancel(errand.spec, errand.jobs, only_pending=False)
                return Reply(errand)
            case Survey():
                specs = list(errand.specs.values())
                listed = batch.list_jobs(specs)
                nodes = errand.with_pilots
                stopped = [
                    job
                    for job in listed
                    if job.id in nodes and batch.has_stopped(specs[0], job, nodes[job.id])
                ]
                return Reply(errand, listed=listed, stopped=stopped)
    except (SlurmError, ValueError) as error:
        return Reply(errand, error=str(error), in_doubt=not isinstance(error, SlurmRefusal))
    except Exception as error:  # The fleet waits for a reply, and would ask nothing more without one.
        return Reply(errand, error=f"could not ask Slurm ({error!r})", in_doubt=True)


class Courier:
    def __init__(self) -> None:
        self._errands: SimpleQueue[Errand] = SimpleQueue()
        self._replies: deque[Reply] = deque()
        self._thread = threading.Thread(target=self._serve, name="slurm", daemon=True)

    def send(self, errand: Errand) -> None:
        if not self._thread.is_alive():
            self._thread.start()
        self._errands.put(errand)

    def replies(self) -> Iterator[Reply]:
        while self._replies:
            yield self._replies.popleft()

    def _serve(self) -> None:
        while True:
            self._replies.append(carry_out(self._errands.get()))
