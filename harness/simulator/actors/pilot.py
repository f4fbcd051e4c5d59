"""The pilot's loop on the fake clock: the shipped agent over a fake pool. It can freeze or be killed."""

import math

from pilotage.agent.job_agent import JobAgent
from pilotage.agent.node.offer import Node
from pilotage.agent.tasks import JobMaker
from pilotage.core.model.settings import Settings
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import wire
from pilotage.core.protocol.messages import Hello, Offer, Orders, Phase, Stranger
from pilotage.harness.simulator.actors.matcher import Server
from pilotage.harness.simulator.checks.nodes import Truth
from pilotage.harness.simulator.stand_ins.network import Network
from pilotage.harness.simulator.stand_ins.pool import FakePool
from pilotage.harness.simulator.timeline import EPOCH, Timeline

_TO_PILOT = wire.Decoder[Orders | Stranger](Orders | Stranger)
_SLOTS = 8
_FAREWELL_SECONDS = 0.4
# An agent's routine checks are left for its next waking, so long as that is no later than this.
_DOZE = 0.5


class SimulatedPilot:
    def __init__(
        self,
        pilot_id: str,
        node: Node,
        walltime: float | None,
        timeline: Timeline,
        network: Network,
        server: Server,
        truth: Truth,
    ) -> None:
        self.id, self.node = pilot_id, node
        self._timeline, self._network, self._server = timeline, network, server
        self._truth = truth
        self.skew = 0.0
        self.is_alive = True
        self.pool = FakePool(pilot_id, _SLOTS, timeline, truth, self._epoch)
        offer = Offer(node.name, node.resources, ProcessIdentity(node.name, 1), containers=True, slots=_SLOTS)
        self.agent = JobAgent(
            Hello(pilot_id, offer),
            node,
            self.pool,
            JobMaker(node, {}, b"/state"),
            Settings(walltime=walltime, grace=0.5),
            self._epoch,
            timeline.now,
        )
        self._inbox: list[bytes] = []
        self._frozen_until = 0.0
        self._wakes_at = self._leaves_at = math.inf
        truth.nodes[pilot_id] = node
        server.routes[pilot_id] = self._receive
        server.leases.add(pilot_id)
        self.wake(timeline.now)

    def freeze(self, seconds: float) -> None:
        self._frozen_until = max(self._frozen_until, self._timeline.now + seconds)

    def kill(self) -> None:
        self.is_alive = False
        self._truth.killed(self.id)

    def wake(self, at: float) -> None:
        if at < self._wakes_at:
            self._wakes_at = at
            self._timeline.after(at - self._timeline.now, lambda: self._cycle(at))

    def _epoch(self) -> float:
        return EPOCH + self._timeline.now + self.skew

    def _receive(self, frame: bytes) -> None:
        self._inbox.append(frame)
        self.wake(self._timeline.now)

    def _cycle(self, planned: float) -> None:
        if planned != self._wakes_at or not self.is_alive:
            return
        agent, now, self._wakes_at = self.agent, self._timeline.now, math.inf
        if now < self._frozen_until:
            self.wake(self._frozen_until + 1e-6)
            return
        frames, self._inbox = self._inbox, []
        for frame in frames:
            agent.receive(_TO_PILOT.decode(frame), now)
        self.pool.poll()
        if self.pool.is_destroyed:
            self.kill()
            self._timeline.tell(f"{self.id} is killed by its job")
            return
        if agent.lease.begin_renewal(agent.reporter.heartbeat, now):
            agent.lease.end_renewal(self.id in self._server.leases, now)
            self._server.leases.add(self.id)
        agent.cycle(now)
        if message := agent.outgoing(now):
            self._network.send(self.id, True, message, self._server.receive)
        agent.notes.clear()
        if agent.phase is Phase.GONE:
            self._leave(now)
        checks = max(agent.next_deadline(), now + _DOZE)
        self.wake(
            max(min(checks, agent.reporter.due, self.pool.next_deadline(), self._leaves_at), now) + 1e-6
        )

    def _leave(self, now: float) -> None:
        self._leaves_at = min(self._leaves_at, now + _FAREWELL_SECONDS)
        if self.agent.said_farewell:
            self.is_alive = False
            self._timeline.tell(f"{self.id} leaves")
        elif now >= self._leaves_at:
            self.is_alive = False
            self._server.spool.append(wire.encode(self.agent.report(now, full=True)))
            self._timeline.tell(f"{self.id} spools its last report and leaves")
