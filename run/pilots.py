"""A run's pilots, one here or one on each node of the allocation: which are there, and which to replace."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from pilotage.backends.slurm.allocation import Allocation, node_share
from pilotage.core.model.settings import Settings
from pilotage.core.model.states import PilotState
from pilotage.core.protocol.launch import EXIT_OUT_OF_TIME
from pilotage.core.protocol.messages import OUT_OF_TIME
from pilotage.core.protocol.requests import RunPilot
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.run.steps import GONE, WAIT_FOR_ABSENT, Step, Steps, some_nodes
from pilotage.store.folder import StateFolder

MAX_RESTARTS = 12
_RESTART_WINDOW = 3600.0


class _Post:
    """A node that should have a pilot."""

    def __init__(self, component: Allocation | None, node: str, step: Step) -> None:
        self.component, self.node, self.step = component, node, step
        self.state: str | None = None
        """That of the current step's pilot, once it has joined."""
        self.loss: str | None = None
        """Why it needs a new pilot."""
        self.vacated: str | None = None
        """Why it is to have no pilot."""
        self._restarts: list[float] = []

    def may_restart(self) -> bool:
        now = time.monotonic()
        self._restarts = [*(at for at in self._restarts if now - at < _RESTART_WINDOW), now]
        return len(self._restarts) <= MAX_RESTARTS


class Crew:
    def __init__(
        self,
        folder: StateFolder,
        settings: Settings,
        allocation: Allocation | None,
        notify: Callable[[str], None],
    ) -> None:
        self._folder, self._settings, self._allocation, self._notify = folder, settings, allocation, notify
        self.run = os.urandom(8).hex()
        self._steps = Steps(folder, settings, allocation, self.run)
        self._posts: dict[str, _Post] = {}
        self._is_stopping = False

    @property
    def size(self) -> int:
        return sum(post.vacated is None for post in self._posts.values())

    @property
    def settled(self) -> bool:
        return all(post.state or post.vacated for post in self._posts.values())

    @property
    def out_of_time(self) -> bool:
        """In an allocation, a signal to all the pilots is Slurm's warning of its end."""
        reasons = [post.vacated for post in self._posts.values()]
        warned = self._allocation is not None and any(
            reason and "received SIG" in reason for reason in reasons
        )
        return all(reasons) and (OUT_OF_TIME in reasons or warned)

    def dead_launches(self) -> list[int]:
        return self._steps.dead

    def standing_by(self) -> AbstractContextManager[None]:
        return self._steps.standing_by()

    def start(self) -> None:
        self._steps.began = time.monotonic()
        if self._allocation is None:
            share = node_share(os.environ)  # A run within one task of a step, or within a job of ours.
            [(node, step)] = self._steps.spawn(None, [share.name if share else os.uname().nodename]).items()
            self._add_post(node, _Post(None, node, step))
            return
        for component in self._allocation.components:
            for node, step in self._steps.spawn(component, component.nodes).items():
                name = self._allocation.pilot_name(node, component.het_group)
                self._add_post(name, _Post(component, node, step))

    def tend(self, pilots: list[RunPilot]) -> str | None:
        """Acts on what the matcher says of the pilots. Returns why the run cannot go on, if it cannot."""
        by_name = {pilot.name: pilot for pilot in pilots}
        self._steps.note_deaths(pilots)
        manned = [post for post in self._posts.values() if post.vacated is None]
        for name, post in self._posts.items():
            pilot = by_name.get(name)
            if pilot is not None and pilot.launch == post.step.number:
                self._follow(post, pilot)
            elif post.vacated is None:
                self._miss(post)
        self._restart_lost()
        posts = list(self._posts.values())
        if all(post.vacated for post in posts) and all(pilot.state in GONE for pilot in pilots):
            return f"no pilot is left: {self._describe(posts)}"
        if any(post.vacated is None and post.state != PilotState.DRAINING for post in posts):
            self._report_absent([post for post in manned if post.vacated])
        return None

    def stop(self, pilots: list[RunPilot] | None, hurry: bool) -> bool:
        """Call until it is true. The matcher tells the pilots; signals are for those that it cannot reach."""
        if not self._is_stopping:
            self._is_stopping = True
            unheard = [post for post in self._posts.values() if post.state is None and post.vacated is None]
            if len(unheard) < len(self._posts) and time.monotonic() - self._steps.began > WAIT_FOR_ABSENT:
                for post in unheard:
                    post.vacated = "its pilot had not joined when the run ended"
                self._report_absent(unheard)
            for post in self._posts.values():
                post.step.has_strays |= post.state in (None, PilotState.LOST)
        return pilots is not None and self._steps.stop(pilots, hurry)

    def abandon(self, is_hurried: Callable[[], bool] = lambda: False) -> None:
        """With no matcher to tell them. The pilots spool their results."""
        self._steps.abandon(is_hurried)

    def _add_post(self, name: str, post: _Post) -> None:
        self._posts[printable(self._steps.launch.settings_on(name).name or name)] = post

    def _follow(self, post: _Post, pilot: RunPilot) -> None:
        if pilot.state == post.state:
            return
        post.state, post.vacated = pilot.state, None
        if pilot.state == PilotState.ENDED:
            post.vacated = pilot.reason or "its pilot left"
        elif pilot.state == PilotState.LOST:
            post.loss = pilot.reason or "it was lost"

    def _miss(self, post: _Post) -> None:
        """The matcher knows nothing of this node's pilot."""
        step, starter = post.step, "srun" if self._allocation else "the pilot"
        is_over, status, timeout = step.is_over, step.process.returncode, self._settings.start_timeout
        if status == EXIT_OUT_OF_TIME:
            post.vacated = OUT_OF_TIME
        elif post.state is not None:
            post.loss = "it ended while the matcher was away"
        elif is_over and status < 0:
            post.loss = f"{starter} was killed by signal {-status}"
        elif is_over:
            post.vacated = f"{starter} ended with status {status} before the pilot joined"
        elif time.monotonic() - step.began > timeout:
            started = "the pilot started by srun" if self._allocation else starter
            post.vacated = f"{started} did not join within {format_duration(timeout)} (--start-timeout)"

    def _restart_lost(self) -> None:
        """Those that shared a step share the next, so that a dead srun is not replaced by a thousand."""
        groups: dict[tuple[Step, str], list[_Post]] = {}
        for post in self._posts.values():
            if post.loss is not None:
                why, post.loss, post.step.has_strays = post.loss, None, True
                if self._allocation is None:
                    post.step.process.kill()  # It may only be frozen. Its workers clean up.
                if post.may_restart():
                    groups.setdefault((post.step, why), []).append(post)
                else:
                    post.vacated = f"its pilot was restarted {MAX_RESTARTS} times within an hour; last: {why}"
        for (_, why), posts in groups.items():
            nodes = [post.node for post in posts]
            self._notify(f"The pilot on {some_nodes(nodes)} is lost ({why}); starting another.")
            steps = self._steps.spawn(posts[0].component, nodes)
            for post in posts:
                post.step, post.state = steps[post.node], None

    def _report_absent(self, posts: list[_Post]) -> None:
        if posts := [post for post in posts if post.vacated != OUT_OF_TIME]:
            self._notify(f"Going on without some nodes: {self._describe(posts)}.")

    def _describe(self, posts: list[_Post]) -> str:
        nodes: dict[str | None, list[str]] = {}
        for post in posts:
            nodes.setdefault(post.vacated, []).append(post.node)
        text = "; ".join(f"on {some_nodes(names)}, {reason}" for reason, names in nodes.items())
        if any(post.state is None for post in posts) and (access := self._folder.read_access()):
            text += (
                f". The addresses to try were {', '.join(access.addresses)}; "
                f"pilots' logs are in {self._folder.logs}"
            )
        return text
