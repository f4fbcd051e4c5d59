"""The shipped pilot loop as a simulated process, which can be frozen, stopped and killed."""

import math
import signal
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pilotage.agent.folder_link import FolderLink
from pilotage.agent.job_agent import JobAgent
from pilotage.agent.loop import PilotLoop
from pilotage.agent.node.offer import Node
from pilotage.agent.tasks import JobMaker
from pilotage.agent.uplink import Uplink
from pilotage.core.model.settings import Settings
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol.messages import AllocationFacts, Hello, Offer
from pilotage.harness.simulator.cluster import Cluster
from pilotage.harness.simulator.stand_ins.folder import FakeBackground, FakePilotFiles
from pilotage.harness.simulator.stand_ins.network import FakeLink
from pilotage.harness.simulator.stand_ins.pool import Damage, FakePool
from pilotage.harness.simulator.timeline import EPOCH, StoryLog
from pilotage.store.result_spool import SpooledResults

T = TypeVar("T")
_SLOTS = 8
# A pilot is woken this late for its routine checks, as on a busy node, since most would find nothing to do.
_IDLE_SECONDS = 0.5


class SimulatedPilot:
    """Gives the loop its link, pool and files. `run` is the process of the run that started it, if any."""

    def __init__(
        self, cluster: Cluster, node: Node, walltime: float | None = None, run: ProcessIdentity | None = None
    ) -> None:
        self._cluster, self._timeline = cluster, cluster.timeline
        timeline, self.launch = cluster.timeline, len(cluster.node_checks.nodes)
        self.id = f"{node.name}{self.launch}"
        self.skew = timeline.random.choice((0, 0, 0.3, 3600, -3600))
        self.is_alive = True
        self.pool = FakePool(self.id, _SLOTS, timeline, cluster.node_checks, self._epoch)
        if not cluster.is_healed and timeline.chance(0.15):
            self.pool.damage = timeline.random.choice(list(Damage))
        self._process = ProcessIdentity(self.id, 1)
        if timeline.chance(0.2):
            cluster.visible[self._process] = True
        offer = Offer(
            node.name,
            node.resources,
            self._process,
            containers=True,
            slots=_SLOTS,
            allocation=node.allocation,
            run=run.host if run else None,
            launch=self.launch,
            knows_ceilings=True,
        )
        settings, maker = Settings(walltime=walltime, grace=0.5), JobMaker(node, {}, b"/state")
        self.agent = JobAgent(
            Hello(self.id, offer), node, self.pool, maker, settings, self._epoch, timeline.now
        )
        if node.allocation:
            self.agent.learn(AllocationFacts(walltime), timeline.now)
        self.files = FakePilotFiles(cluster.folder)
        link = partial(FakeLink, cluster.network, self.id, True, self.wake)
        self._uplink = Uplink(cluster.folder, lambda _: link(), self._in_background)
        self._loop = PilotLoop(
            self.agent,
            self._uplink,
            FolderLink(self.agent, self.files, self._in_background),
            lambda: cluster.visible.get(run) if run and self._process in cluster.visible else None,
            StoryLog(self.id, timeline),
        )
        self._signals: list[signal.Signals] = []
        self._frozen_until, self._wakes_at = 0.0, math.inf
        cluster.node_checks.nodes[self.id] = node
        cluster.folder.cancels[self.id] = []
        timeline.tell(f"{self.id} starts: {walltime=}, skew={self.skew}, damage={self.pool.damage}")
        self.wake()

    def freeze(self, seconds: float) -> None:
        self._frozen_until = max(self._frozen_until, self._timeline.now + seconds)

    def terminate(self) -> None:
        self._signals.append(signal.SIGTERM)
        self.wake()

    def kill(self) -> None:
        """Unless the whole node has died, the process that outlives the agent says so in the spool."""
        if self.is_alive:
            self._exit("is killed")
            if self._timeline.chance(0.3):
                self._cluster.folder.add_to_spool(SpooledResults(self.id, is_dead=True))

    def wake(self, at: float = 0.0) -> None:
        if (at := max(at, self._timeline.now, self._frozen_until)) < self._wakes_at:
            self._wakes_at = at
            self._timeline.after(at - self._timeline.now + 1e-6, partial(self._turn, at))

    def _epoch(self) -> float:
        return EPOCH + self._timeline.now + self.skew

    def _in_background(self, call: Callable[[], T]) -> FakeBackground[T]:
        return FakeBackground(
            call, self._timeline, self.files.draw_hang("call on the folder", 3), self.freeze
        )

    def _turn(self, planned: float) -> None:
        if planned != self._wakes_at or not self.is_alive:
            return
        loop, now, self._wakes_at = self._loop, self._timeline.now, math.inf
        if now >= self._frozen_until:
            while self._signals:
                loop.take_signal(self._signals.pop(), now)
            loop.turn(now, has_messages=True)
            if self.pool.is_destroyed:
                self.kill()
            elif loop.has_left(now):
                self._exit("leaves")
                self._cluster.folder.cancels.pop(self.id, None)
        routine = max(loop.next_deadline(), now + _IDLE_SECONDS)
        self.wake(min(routine, self.agent.reporter.due, self.pool.next_deadline()))

    def _exit(self, how: str) -> None:
        self._timeline.tell(f"{self.id} {how}")
        self.is_alive = False
        self._uplink.close()
        self._cluster.node_checks.gone(self.id)
        if self._process in self._cluster.visible:
            self._cluster.visible[self._process] = False
