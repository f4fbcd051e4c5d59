"""A run's pilots, one on each node: which are there, and which to replace."""

import os
import time
from collections.abc import Callable

from msgspec import structs

from pilotage.backends.interface import Launcher
from pilotage.core.model.settings import Settings
from pilotage.core.model.states import LeaveCause, PilotState
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol.launch import EXIT_OUT_OF_TIME, PilotLaunchSpec
from pilotage.core.protocol.messages import OUT_OF_TIME, Departure
from pilotage.core.protocol.requests import RunPilot
from pilotage.core.text import printable, some_nodes
from pilotage.core.units import format_duration
from pilotage.run.steps import GONE, WAIT_FOR_ABSENT, PilotStep, PilotSteps
from pilotage.store.folder import StateFolder

MAX_RESTARTS = 12
_RESTART_WINDOW = 3600.0
_SAME_LOSS_SECONDS = 5.0


class _RunNode:
    """A node that should have a pilot."""

    def __init__(self, name: str, step: PilotStep) -> None:
        self.name, self.step = name, step
        self.state: str | None = None
        """That of the current step's pilot, once it has joined."""
        self.loss: str | None = None
        """Why it needs a new pilot."""
        self.lost_at = 0.0
        self.dropped: Departure | None = None
        """Why the run goes on without it."""
        self._restarts: list[float] = []

    def may_restart(self) -> bool:
        now = time.monotonic()
        self._restarts = [*(at for at in self._restarts if now - at < _RESTART_WINDOW), now]
        return len(self._restarts) <= MAX_RESTARTS


class RunPilots:
    """Keeps a pilot on each of the launcher's nodes, going by what the matcher says of them."""

    def __init__(
        self,
        launcher: Launcher,
        folder: StateFolder,
        settings: Settings,
        notify: Callable[[str], None],
        keeps_logs: bool,
    ) -> None:
        self._launcher, self._folder, self._notify, self._keeps_logs = launcher, folder, notify, keeps_logs
        self.run = os.urandom(8).hex()
        self._launch = PilotLaunchSpec(
            os.fsencode(folder.path),
            structs.replace(settings, idle_timeout=None),
            self.run,
            owner=ProcessIdentity.own(),
            on_nodes=launcher.remote_program is not None,
        )
        self.steps = PilotSteps(launcher, self._launch)
        self._nodes: dict[str, _RunNode] = {}
        """By the name of the node's pilot."""

    @property
    def expected(self) -> int:
        return sum(node.dropped is None for node in self._nodes.values())

    @property
    def settled(self) -> bool:
        """No pilot is still to join."""
        return all(node.state or node.dropped for node in self._nodes.values())

    @property
    def out_of_time(self) -> bool:
        """In an allocation, a signal to all the pilots is the batch system's warning of its end."""
        causes = {node.dropped.cause for node in self._nodes.values() if node.dropped}
        was_warned = self._launch.on_nodes and LeaveCause.SIGNAL in causes
        return not self.expected and (LeaveCause.OUT_OF_TIME in causes or was_warned)

    def start(self) -> None:
        self.steps.began = time.monotonic()
        for name, step in self.steps.start(list(self._launcher.nodes)).items():
            self._nodes[printable(self._launch.settings_on(name).name or name)] = _RunNode(name, step)

    def update(self, pilots: list[RunPilot]) -> str | None:
        """Acts on what the matcher says of the pilots. Returns why the run cannot go on, if it cannot."""
        by_name, nodes = {pilot.name: pilot for pilot in pilots}, list(self._nodes.values())
        self.steps.note_deaths(pilots)
        were_expected = [node for node in nodes if node.dropped is None]
        for name, node in self._nodes.items():
            pilot = by_name.get(name)
            if pilot is not None and pilot.launch == node.step.number:
                self._note_state(node, pilot)
            elif node.dropped is None:
                self._note_absence(node)
        self._restart_lost()
        if not self.expected and all(pilot.state in GONE for pilot in pilots):
            return f"no pilot is left: {self._describe(nodes)}"
        if any(node.dropped is None and node.state != PilotState.DRAINING for node in nodes):
            self._report_dropped(were_expected)
        return None

    def begin_to_stop(self) -> None:
        unheard = [node for node in self._nodes.values() if node.state is None and node.dropped is None]
        if len(unheard) < len(self._nodes) and time.monotonic() - self.steps.began > WAIT_FOR_ABSENT:
            for node in unheard:
                node.dropped = Departure("its pilot had not joined when the run ended")
            self._report_dropped(unheard)
        for node in self._nodes.values():
            node.step.has_lost_tasks |= node.state in (None, PilotState.LOST)

    def _note_state(self, node: _RunNode, pilot: RunPilot) -> None:
        if pilot.state == node.state:
            return
        node.state, node.dropped = pilot.state, None
        if pilot.state == PilotState.ENDED:
            node.dropped = Departure(pilot.reason or "its pilot left", pilot.cause)
        elif pilot.state == PilotState.LOST:
            node.loss, node.lost_at = pilot.reason or "it was lost", time.monotonic()

    def _note_absence(self, node: _RunNode) -> None:
        """The matcher knows nothing of this node's pilot."""
        step, program, timeout = node.step, self._launcher.remote_program, self._launch.settings.start_timeout
        is_over, status = step.is_over, step.process.returncode
        if status == EXIT_OUT_OF_TIME:
            node.dropped = OUT_OF_TIME
        elif node.state is not None:
            node.loss = "it ended while the matcher was away"
        elif is_over and status < 0:
            node.loss = f"{program or 'the pilot'} was killed by signal {-status}"
        elif is_over:
            node.dropped = Departure(
                f"{program or 'the pilot'} ended with status {status} before the pilot joined"
            )
        elif time.monotonic() - step.began > timeout:
            pilot = f"the pilot started by {program}" if program else "the pilot"
            node.dropped = Departure(
                f"{pilot} did not join within {format_duration(timeout)} (--start-timeout)"
            )

    def _restart_lost(self) -> None:
        """Those that shared a step share the next, so that a dead srun is not replaced by a thousand."""
        groups: dict[tuple[PilotStep, str], list[_RunNode]] = {}
        # The pilots of a dead srun are found lost one by one, so the first wait a moment for the rest.
        with_pilots = {node.step for node in self._nodes.values() if not (node.loss or node.dropped)}
        dying = {step for step in with_pilots if step.seconds_since_exit() is not None}
        now = time.monotonic()
        for node in self._nodes.values():
            if node.loss is not None and not (node.step in dying and now - node.lost_at < _SAME_LOSS_SECONDS):
                why, node.loss, node.step.has_lost_tasks = node.loss, None, True
                if not self._launcher.remote_program:
                    node.step.process.kill()  # It may only be frozen. Its workers clean up.
                if node.may_restart():
                    groups.setdefault((node.step, why), []).append(node)
                else:
                    too_often = f"its pilot was restarted {MAX_RESTARTS} times within an hour"
                    node.dropped = Departure(f"{too_often}; last: {why}")
        for (_, why), nodes in groups.items():
            names = [node.name for node in nodes]
            self._notify(f"The pilot on {some_nodes(names)} is lost ({why}); starting another.")
            steps = self.steps.start(names)
            for node in nodes:
                node.step, node.state = steps[node.name], None

    def _report_dropped(self, nodes: list[_RunNode]) -> None:
        if nodes := [
            each for each in nodes if each.dropped and each.dropped.cause is not LeaveCause.OUT_OF_TIME
        ]:
            self._notify(f"Going on without some nodes: {self._describe(nodes)}.")

    def _describe(self, nodes: list[_RunNode]) -> str:
        by_reason: dict[str, list[str]] = {}
        for node in nodes:
            if node.dropped:
                by_reason.setdefault(node.dropped.reason, []).append(node.name)
        text = "; ".join(f"on {some_nodes(names)}, {reason}" for reason, names in by_reason.items())
        if any(node.state is None for node in nodes) and (access := self._folder.read_access()):
            text += f". The addresses to try were {', '.join(access.addresses)}"
            text += f"; pilots' logs are in {self._folder.logs}" * self._keeps_logs
        return text
