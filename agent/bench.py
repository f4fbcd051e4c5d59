"""The attempts that a pilot holds, from their grant to their result. It never overbooks the node."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Protocol

from pilotage.agent.cpus import CpuPins
from pilotage.agent.node import Node
from pilotage.agent.tasks import Task
from pilotage.ce.job import Job, Key
from pilotage.core.gpus import GpuShares
from pilotage.core.messages import AttemptKey
from pilotage.core.resources import WHOLE
from pilotage.core.results import Result
from pilotage.core.states import Outcome


class Pool(Protocol):
    """What the agent uses of PoolCE."""

    task_results: dict[Key, Result]
    slots: int

    @property
    def trouble(self) -> str | None: ...
    def submit(self, job: Job) -> None: ...
    def take_started(self) -> list[tuple[Key, float]]: ...
    def take_ready(self) -> list[Key]: ...
    def end(self, key: Key, outcome: Outcome, reason: str) -> None: ...
    def warn(self, key: Key, signal: int) -> None: ...
    def run_beside(self, key: Key, argv: Sequence[str | bytes], env: Mapping[bytes, bytes]) -> None: ...
    def stop(self, reason: str) -> None: ...
    def hurry(self) -> None: ...


class Bench:
    def __init__(self, node: Node, slots: int) -> None:
        self.tasks: dict[AttemptKey, Task] = {}
        self.queued: deque[Task] = deque()
        self.seated: dict[Key, Task] = {}
        """Those that hold resources, by their key in the pool."""
        self._total = self._free = node.resources
        self._slots = slots
        self._gpus, self._pins = GpuShares(node.resources.gpus // WHOLE), CpuPins(node.pinned)

    def could_seat(self, task: Task) -> bool:
        return self._total.holds(task.need) > 0

    def add(self, task: Task) -> None:
        self.tasks[task.key] = task
        self.queued.append(task)

    def seat_next(self) -> Task | None:
        """The first in line that fits.

        Prefetched ones keep their order; others were granted into free room.
        """
        for task in self.queued:
            if self._seat(task):
                self.queued.remove(task)
                return task
            if task.grant.prefetched and self._free.cpus <= 0:
                break
        return None

    def remove(self, task: Task) -> None:
        del self.tasks[task.key]
        if self.seated.get(task.pool_key) is not task:
            self.queued.remove(task)
            return
        del self.seated[task.pool_key]
        self._free = self._free.plus(task.need)
        self._gpus.release(task.devices, task.need.gpus)
        self._pins.release(task.cpu_set, task.need.cpus)

    def _seat(self, task: Task) -> bool:
        need = task.need
        # An older attempt of the same job must be gone first.
        if not self._free.holds(need) or len(self.seated) >= self._slots or task.pool_key in self.seated:
            return False
        if need.gpus:
            devices = task.grant.devices
            if not devices or not self._gpus.has_room(devices, need.gpus):
                if not self._gpus.holds(need.gpus):
                    return False
                devices = self._gpus.choose(need.gpus)
            self._gpus.take(devices, need.gpus)
            task.devices = devices
        self._free = self._free.minus(need)
        task.cpu_set = self._pins.take(need.cpus)
        self.seated[task.pool_key] = task
        return True
