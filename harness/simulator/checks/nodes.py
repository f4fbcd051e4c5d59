"""What really happened on the nodes, whatever the matcher believes, and the rules that it must keep."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pilotage.agent.node.gpus import CUDA
from pilotage.agent.node.offer import Node
from pilotage.ce.job import Job, plain_variables
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.spec import Template
from pilotage.core.model.states import Outcome
from pilotage.core.protocol.messages import AttemptKey
from pilotage.harness.simulator.timeline import Timeline, require


class Granted(NamedTuple):
    """A grant that has been sent."""

    pilot: str
    template: Template
    need: Resources
    devices: tuple[int, ...]
    prefetched: bool
    revivals: int
    """How often the user had revived the job before."""


def check_booking(who: str, node: Node, held: Iterable[tuple[Resources, Iterable[int]]]) -> None:
    """`held` is what each job needs, with its GPUs."""
    total, shares = Resources(), Counter[int]()
    for need, devices in held:
        total, mine = total.plus(need), dict.fromkeys(devices, min(need.gpus, WHOLE))
        require(sum(mine.values()) == need.gpus, "no overbooking", f"{who} gave GPUs {[*mine]} for {need}")
        shares.update(mine)
    fits = node.resources.holds(total) and max(shares.values(), default=0) <= WHOLE
    require(fits, "no overbooking", fits or f"{who} booked {total} and GPUs {dict(shares)} on {node.name}")


class NodeChecks:
    """Hears from the pools of each launch, start and end."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.nodes: dict[str, Node] = {}
        """By pilot."""
        self.grants: dict[AttemptKey, Granted] = {}
        self.dead: set[str] = set()
        self.ready: set[AttemptKey] = set()
        self.outcomes: dict[AttemptKey, Outcome] = {}
        self.ran: dict[tuple[int, int], set[int]] = defaultdict(set)
        """The attempts in which a payload started, by job and by its number of revivals."""
        self.failed: set[tuple[int, int]] = set()
        """Attempts whose payload is known to have failed: `--retries` asks for another after one."""
        self.over_limit: set[AttemptKey] = set()
        self.too_big: set[AttemptKey] = set()
        """Attempts that outgrew their whole pilot. That spends a retry if no larger one is there."""
        self._launched: set[AttemptKey] = set()
        self._started: set[AttemptKey] = set()
        self._running: dict[int, set[AttemptKey]] = defaultdict(set)
        """By job."""
        self._permits: dict[str, float] = {}

    def launched(self, pilot: str, key: AttemptKey, job: Job, beside: list[Job]) -> None:
        granted = self.grants.get(key)
        require(granted and granted.pilot == pilot, "stored before sent", f"{pilot} launched {key}")
        require(key not in self._launched, "nothing launched twice", f"{pilot} launched {key} again")
        require(all(other.key != job.key for other in beside), "nothing launched twice", f"{key} overlaps")
        self._launched.add(key)
        check_booking(pilot, self.nodes[pilot], map(self._booking, [job, *beside]))

    def started(self, pilot: str, key: AttemptKey) -> None:
        self._timeline.tell(f"{pilot} starts {key}")
        self._started.add(key)
        self._running[key[0]].add(key)
        self._check_alone(key)
        granted = self.grants[key]
        ran = self.ran[key[0], granted.revivals]
        ran.add(key[1])
        if granted.template.policy.at_most_once:
            unasked = [number for number in sorted(ran) if (key[0], number) not in self.failed]
            require(len(unasked) <= 1, "at most once", f"job {key[0]} ran in attempts {unasked}")
        if granted.template.roles:
            self._check_start_order(key, granted.template)

    def ended(self, pilot: str, key: AttemptKey, outcome: Outcome) -> None:
        self._timeline.tell(f"{pilot} ends {key}: {outcome}")
        self.outcomes[key] = outcome
        self._running[key[0]].discard(key)

    def evicted(self, pilot: str, key: AttemptKey, mem: int, limit: int) -> None:
        self._timeline.reach("a job is evicted", key)
        require(not limit or mem > self.grants[key].need.mem, "a declared share is safe", key)
        if mem > self.nodes[pilot].resources.mem:
            self.too_big.add(key)

    def check_memory(self, pilot: str, used: int) -> None:
        """The agent has seen every sample, and this is what the jobs that it lets go on use."""
        require(used <= self.nodes[pilot].resources.mem, "memory never runs out", f"{pilot} uses {used}")

    def permitted(self, pilot: str, until: float, going_on: list[AttemptKey]) -> None:
        """The pilot's other payloads are being ended, and get no grace if they were paused."""
        if self._permits.get(pilot, math.inf) < self._timeline.now:
            for keys in self._running.values():
                keys -= {key for key in keys if self.grants[key].pilot == pilot and key not in going_on}
        self._permits[pilot] = until
        for key in going_on:
            self._check_alone(key)

    def gone(self, pilot: str) -> None:
        self.dead.add(pilot)
        self._permits[pilot] = -math.inf

    def _check_alone(self, key: AttemptKey) -> None:
        now = self._timeline.now
        awake = [each for each in self._running[key[0]] if self._permits[self.grants[each].pilot] >= now]
        require(len({number for _, number, _ in awake}) <= 1, "attempts never overlap", sorted(awake))

    def _booking(self, job: Job) -> tuple[Resources, Iterable[int]]:
        visible = plain_variables(job.env).get(CUDA.encode(), b"")
        need = self.grants[job.id, job.attempt, job.member or 0].need
        return need, [int(device) for device in visible.split(b",") if device]

    def _check_start_order(self, key: AttemptKey, template: Template) -> None:
        follows = template.role_of(key[2])[0].after
        roles = (role for role in template.roles for _ in range(role.replicas))
        for member, role in enumerate(roles):
            other = (key[0], key[1], member)
            is_up = other in (self.ready if role.ready else self._started)
            in_order = role.name not in follows or is_up or self.outcomes.get(other) is Outcome.SUCCEEDED
            require(in_order, "start order", f"{key} started before {role.name} {other} was up")
