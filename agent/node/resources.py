"""The attempts that a pilot holds, from their grant to their result. It never overbooks the node."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from pilotage.agent.node.cpus import CpuPins
from pilotage.agent.node.offer import Node
from pilotage.agent.tasks import Seat, Task
from pilotage.ce.job import Job, Key
from pilotage.core.model.gpus import GpuShares
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.states import Outcome
from pilotage.core.protocol.messages import AttemptKey
from pilotage.core.results import ContainerStatus, Result

# For such jobs, waking the agent between two of them would cost more than starting them does.
_VERY_SHORT = 0.01
_LINE_SECONDS = 0.04


class Pool(Protocol):
    """What the agent uses of PoolCE."""

    task_results: dict[Key, Result]
    container_news: dict[Key, dict[str, ContainerStatus]]
    slots: int

    @property
    def trouble(self) -> str | None: ...
    def submit(self, job: Job) -> None: ...
    def submit_behind(self, leader: Key, jobs: Sequence[Job]) -> None: ...
    def poll(self) -> None: ...
    def next_deadline(self) -> float | None: ...
    def take_started(self) -> list[tuple[Key, float]]: ...
    def take_ready(self) -> list[Key]: ...
    def take_exited(self) -> list[Key]: ...
    def permit(self, until: float) -> None: ...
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
        """Those that have a seat, or are in line for one, by their key in the pool."""
        self.saving: dict[Key, Task] = {}
        """Those that have ended, and whose output is not safe yet."""
        self.seats: dict[Seat, None] = {}
        self._job_seconds = 2 * _VERY_SHORT
        self._total = self._free = node.resources
        self._slots = slots
        self._gpus, self._pins = GpuShares(node.resources.gpus // WHOLE), CpuPins(node.pinned)

    @property
    def backlog(self) -> int:
        """How many tasks wait for their turn."""
        return len(self.tasks) - len(self.seats) - len(self.saving)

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

    def extend_lines(self) -> Iterator[tuple[Key, list[Task]]]:
        """Moves prefetched tasks into the seats' lines.

        Gives those of each, with the key that they follow.
        """
        if self._job_seconds > _VERY_SHORT or not self.seats:
            return
        longest = min(int(_LINE_SECONDS / self._job_seconds), len(self.tasks) // len(self.seats))
        for seat in self.seats:
            leader = next(reversed(seat.line.values()))
            tasks: list[Task] = []
            while len(seat.line) < longest and self.queued and self._may_follow(self.queued[0], leader, seat):
                task = self.queued.popleft()
                task.seat, task.follows = seat, True
                seat.line[task.key[0]] = self.seated[task.key[0]] = task
                tasks.append(task)
            if tasks:
                yield leader.pool_key, tasks

    def slack(self) -> float:
        """How long the workers have enough in line to go on unattended."""
        if len(self.seated) < 2 * len(self.seats):
            return 0.0
        shortest = min((len(seat.line) for seat in self.seats if not seat.is_slow), default=1)
        return (shortest - 1) * min(self._job_seconds, _VERY_SHORT) / 2

    def note_duration(self, seconds: float) -> None:
        self._job_seconds = max(0.9 * min(self._job_seconds, 2 * _VERY_SHORT) + 0.1 * seconds, 1e-4)

    def put_back(self, tasks: list[Task]) -> None:
        """They left a line unstarted, and are first again."""
        for task in tasks:
            self._unseat(task)
            task.seat, task.follows, task.in_pool = None, False, False
        self.queued.extendleft(reversed(tasks))

    def free_seat(self, task: Task) -> None:
        self._unseat(task)
        task.seat, self.saving[task.pool_key] = None, task

    def remove(self, task: Task) -> None:
        del self.tasks[task.key]
        if self.saving.get(task.pool_key) is task:
            del self.saving[task.pool_key]
        elif task.seat is None:
            self.queued.remove(task)
        else:
            self._unseat(task)

    def _may_follow(self, task: Task, leader: Task, seat: Seat) -> bool:
        return (
            task.grant.prefetched
            and task.grant.part == leader.grant.part
            and not seat.is_slow
            and task.description.template.policy.checkpoint_signal is None
            and not self._is_in_pool(task.key[0])
        )

    def _is_in_pool(self, key: Key) -> bool:
        return key in self.seated or key in self.saving

    def _unseat(self, task: Task) -> None:
        key, seat = task.pool_key, task.seat
        assert seat is not None
        del self.seated[key], seat.line[key]
        seat.is_slow &= task.started_at is None
        if not seat.line:
            del self.seats[seat]
            self._free = self._free.plus(seat.need)
            self._gpus.release(seat.devices, seat.need.gpus)
            self._pins.release(seat.cpu_set, seat.need.cpus)

    def _seat(self, task: Task) -> bool:
        need, devices = task.need, task.grant.devices if task.need.gpus else ()
        # An older attempt of the same job must be gone first.
        if not self._free.holds(need) or len(self.seats) >= self._slots or self._is_in_pool(task.pool_key):
            return False
        if need.gpus:
            if not devices or not self._gpus.has_room(devices, need.gpus):
                if not self._gpus.holds(need.gpus):
                    return False
                devices = self._gpus.choose(need.gpus)
            self._gpus.take(devices, need.gpus)
        self._free = self._free.minus(need)
        task.seat = Seat(need, self._pins.take(need.cpus), devices, {task.pool_key: task})
        self.seats[task.seat] = None
        self.seated[task.pool_key] = task
        return True
