"""A `run`: it attaches, submits, keeps its own pilots going, and then detaches or is killed."""

from msgspec import msgpack, structs

from pilotage.agent.node.offer import Node
from pilotage.core.model.spec import Work
from pilotage.core.model.states import UNFINISHED
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol.messages import Command, Refusal
from pilotage.core.protocol.requests import Answer, Attach, AttachAnswer, Detach, Watch, WatchAnswer
from pilotage.harness.simulator.actors.client import RefusedError, SimulatedClient
from pilotage.harness.simulator.actors.pilot import SimulatedPilot
from pilotage.harness.simulator.cluster import Cluster

_POLL_SECONDS = 0.5


class SimulatedRun:
    """Says to the matcher what `pilotage run` does."""

    def __init__(self, cluster: Cluster, nodes: list[Node]) -> None:
        self._cluster, self._timeline = cluster, cluster.timeline
        self._nodes = [structs.replace(node, name=f"run{node.name}") for node in nodes]
        self._client = SimulatedClient(cluster, "run")
        self._session = Attach("run", ProcessIdentity("run", 1), is_run=True)
        self.pilots: list[SimulatedPilot] = []
        self._has_scope = False
        self._command: Command | None = None

    @property
    def is_over(self) -> bool:
        return self._client.link.is_closed and not any(pilot.is_alive for pilot in self.pilots)

    def start(self, work: Work) -> None:
        timeline = self._timeline
        if timeline.chance(0.5):
            self._cluster.visible[self._session.process] = True
        try:
            self._client.call(self._session, AttachAnswer)
            self._cluster.checks.run_scope = self._ids = self._client.submit(work).ids
        except RefusedError:
            self._exit("a run cannot submit")
            raise
        end = timeline.random.choice((self._interrupt, self._kill, lambda: None))
        timeline.after(timeline.random.uniform(0, 3), end)
        self._attach()

    def _interrupt(self) -> None:
        if self._command is None:
            self._timeline.reach("a run is interrupted")
            self._command = Command.STOP

    def _kill(self) -> None:
        self._exit("a run is killed")

    def _exit(self, how: str) -> None:
        if not self._client.link.is_closed:
            self._timeline.reach(how)
            self._client.link.close()
            if self._session.process in self._cluster.visible:
                self._cluster.visible[self._session.process] = False

    def _attach(self, _: object = None) -> None:
        live = {pilot.agent.hello.offer.name for pilot in self.pilots if pilot.is_alive}
        for node in self._nodes:
            if node.name not in live and self._command is None:
                self.pilots.append(SimulatedPilot(self._cluster, node, run=self._session.process))
                self._cluster.checks.run_pilots.add(self.pilots[-1].id)
        attach = structs.replace(
            self._session,
            scope=None if self._has_scope else self._ids.spans(),
            expected=len(self._nodes),
            settled=self._command is None,
            dead_launches=[pilot.launch for pilot in self.pilots if not pilot.is_alive],
            command=self._command,
        )
        self._client.send(attach, self._detach if self._command and not live else self._watch)

    def _watch(self, reply: Answer | Refusal) -> None:
        self._has_scope = (
            isinstance(reply, Answer) and msgpack.decode(reply.body, type=AttachAnswer).has_scope
        )
        if self._command:
            self._timeline.after(_POLL_SECONDS, self._attach)
        else:
            self._client.send(Watch(self._ids.spans(), _POLL_SECONDS), self._see_counts)

    def _see_counts(self, reply: Answer | Refusal) -> None:
        if isinstance(reply, Answer):
            counts = msgpack.decode(reply.body, type=WatchAnswer).counts
            if not any(map(counts.get, UNFINISHED)):
                self._timeline.reach("a run sees its work end")
                self._command = Command.STOP
        self._attach()

    def _detach(self, _: object) -> None:
        self._client.send(Detach(self._session.session), lambda _: self._exit("a run detaches"))
