"""What all the processes of one simulation share."""

from pilotage.core.process.identity import ProcessIdentity
from pilotage.harness.simulator.checks.hooks import HookChecks
from pilotage.harness.simulator.checks.matcher import MatcherChecks
from pilotage.harness.simulator.checks.nodes import NodeChecks
from pilotage.harness.simulator.stand_ins.folder import FakeFolder
from pilotage.harness.simulator.stand_ins.network import Network
from pilotage.harness.simulator.timeline import Timeline


class Cluster:
    """The time, the network, the state folder and the checks."""

    def __init__(self, seed: int) -> None:
        self.timeline = timeline = Timeline(seed)
        self.network, self.folder = Network(timeline), FakeFolder(timeline)
        self.node_checks = NodeChecks(timeline)
        self.checks = MatcherChecks(timeline, self.node_checks, self.folder.spooled_at)
        self.hook_checks = HookChecks(timeline, lambda: self.checks.run_scope)
        self.visible: dict[ProcessIdentity, bool] = {}
        """Whether each process on the matcher's host is alive. Of the others, nothing can be seen."""
        self.is_healed = False
