"""A run's pilots: one here, or one on each node of the allocation. Starts them, restarts them, stops them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from msgspec import structs

from pilotage.core.errors import UnreachableError
from pilotage.core.interpreter import python_module
from pilotage.core.launch import EXIT_OUT_OF_TIME, LONGEST_DEFAULT_GRACE, Launch
from pilotage.core.messages import OUT_OF_TIME
from pilotage.core.processes import ProcessIdentity
from pilotage.core.requests import RunPilot
from pilotage.core.settings import Settings
from pilotage.core.states import PilotState
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.slurm.allocation import Allocation, node_share
from pilotage.store.folder import StateFolder

MAX_RESTARTS = 12
_RESTART_WINDOW = 3600.0
# Slurm may end srun first, and its tasks only when they have had their time.
_SRUN_AHEAD, _SRUN_AHEAD_OF_STOPPING = 1.0, 35.0
_WAIT_FOR_ABSENT = 3.0
_CLEAN_UP = 60.0
_GONE = (PilotState.LOST, PilotState.ENDED)


class _Step:
    """One process of ours: a pilot, or srun."""

    def __init__(self, number: int, process: subprocess.Popen[bytes]) -> None:
        self.number, self.process = number, process
        self.began = time.monotonic()
        self.manned_at = self.began
        """While the run stops: when it last had a live pilot."""
        self.has_strays = False
        """Some task of it was given up, and may never end by itself."""
        self._ended_at: float | None = None

    def terminate(self) -> None:
        """With its process group, since a site's srun can be a script around the real one."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGTERM)

    def ended_for(self) -> float | None:
        if self._ended_at is None and self.process.poll() is not None:
            self._ended_at = time.monotonic()
        return None if self._ended_at is None else time.monotonic() - self._ended_at


class _Post:
    """A node that should have a pilot."""

    def __init__(self, node: str, step: _Step) -> None:
        self.node, self.step = node, step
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
        self._standby: subprocess.Popen[bytes] | None = None
        self._launch = Launch(
            os.fsencode(folder.path), settings, self.run, 0, ProcessIdentity.own(), allocation is not None
        )
        self._steps: list[_Step] = []
        self._posts: dict[str, _Post] = {}
        self._dead: list[int] = []
        self._began = time.monotonic()
        self._stopping_since: float | None = None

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
        return self._dead

    @contextmanager
    def standing_by(self) -> Iterator[None]:
        """A local pilot starts its interpreter now, beside the matcher's, and does no more until `start`."""
        if self._allocation is None:
            self._standby = self._start_process([os.uname().nodename], stands_by=True)
        try:
            yield
        finally:
            if self._standby is not None:
                with suppress(subprocess.TimeoutExpired):
                    self._standby.communicate(timeout=_WAIT_FOR_ABSENT)
                self._standby.kill()
                self._standby.wait()

    def start(self) -> None:
        self._began = time.monotonic()
        groups: Sequence[Sequence[str]]
        if self._allocation is None:
            share = node_share(os.environ)  # A run within one task of a step, or within a job of ours.
            groups = [[share.name if share else os.uname().nodename]]
        else:
            from pilotage.slurm.srun import step_groups

            groups = step_groups(self._allocation, os.environ)
        for nodes in groups:
            step = self._spawn(nodes)
            for node in nodes:
                self._posts[printable(self._launch.settings_on(node).name or node)] = _Post(node, step)

    def tend(self, pilots: list[RunPilot]) -> str | None:
        """Acts on what the matcher says of the pilots. Returns why the run cannot go on, if it cannot."""
        by_name = {pilot.name: pilot for pilot in pilots}
        self._note_deaths(pilots)
        manned = [post for post in self._posts.values() if post.vacated is None]
        for name, post in self._posts.items():
            pilot = by_name.get(name)
            if pilot is not None and pilot.launch == post.step.number:
                self._follow(post, pilot)
            elif post.vacated is None:
                self._miss(post)
        self._restart_lost()
        posts = list(self._posts.values())
        if all(post.vacated for post in posts) and all(pilot.state in _GONE for pilot in pilots):
            return f"no pilot is left: {self._describe(posts)}"
        if any(post.vacated is None and post.state != PilotState.DRAINING for post in posts):
            self._report_absent([post for post in manned if post.vacated])
        return None

    def stop(self, pilots: list[RunPilot] | None, hurry: bool) -> bool:
        """Call until it is true. The matcher tells the pilots; signals are for those that it cannot reach."""
        now = time.monotonic()
        if self._stopping_since is None:
            self._stopping_since = now
            for step in self._steps:
                step.manned_at = now
            unheard = [post for post in self._posts.values() if post.state is None and post.vacated is None]
            if len(unheard) < len(self._posts) and now - self._began > _WAIT_FOR_ABSENT:
                for post in unheard:
                    post.vacated = "its pilot had not joined when the run ended"
                self._report_absent(unheard)
        if pilots is None:
            return False
        self._note_deaths(pilots)
        live = {pilot.launch for pilot in pilots if pilot.state not in _GONE}
        for step in self._steps:
            if step.number in live:
                step.manned_at = now
            self._press(step, now - self._stopping_since, now - step.manned_at, hurry)
        if all(
            step.ended_for() is not None and (step.number not in live or step.number in self._dead)
            for step in self._steps
        ):
            return True
        self._await_exit(0.03)
        return False

    def abandon(self) -> None:
        """With no matcher to tell them. The pilots spool their results."""
        running = [step for step in self._steps if step.process.poll() is None]
        signalled: set[int] = set()
        if self._allocation is not None and running:
            from pilotage.slurm.srun import terminate_steps

            signalled = terminate_steps(self._allocation.job_id, {step.process.pid for step in running})
        for step in running:
            if step.process.pid not in signalled:
                step.terminate()
        self._await_exit(self._grace + 5)
        for step in self._steps:
            step.process.kill()

    @property
    def _grace(self) -> float:
        return LONGEST_DEFAULT_GRACE if self._settings.grace is None else self._settings.grace

    def _spawn(self, nodes: Sequence[str]) -> _Step:
        process, self._standby = self._standby or self._start_process(nodes, stands_by=False), None
        if process.stdin is not None:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(b"!")
        self._steps.append(_Step(len(self._steps) + 1, process))
        return self._steps[-1]

    def _start_process(self, nodes: Sequence[str], stands_by: bool) -> subprocess.Popen[bytes]:
        walltime = self._settings.walltime
        settings = structs.replace(
            self._settings,
            idle_timeout=None,
            walltime=None if walltime is None else max(walltime - (time.monotonic() - self._began), 0),
        )
        launch = structs.replace(
            self._launch, settings=settings, number=len(self._steps) + 1, stands_by=stands_by
        )
        argv, environ = [*python_module("pilotage.agent"), msgspec.json.encode(launch).decode()], None
        if self._allocation is not None:
            from pilotage.slurm.srun import pilot_step

            argv, environ = pilot_step(self._allocation, nodes, argv, os.environ)
        try:
            # In a session of its own: srun would answer the terminal's Ctrl-C by killing its tasks outright.
            return subprocess.Popen(
                argv,
                env=environ,
                stdin=subprocess.PIPE if stands_by else subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise UnreachableError(
                f"cannot run {argv[0]} to start pilots on {_some(nodes)}: {error.strerror}"
            ) from None

    def _note_deaths(self, pilots: list[RunPilot]) -> None:
        stopping = {pilot.launch for pilot in pilots if pilot.state == PilotState.DRAINING}
        for step in self._steps:
            margin = _SRUN_AHEAD_OF_STOPPING if step.number in stopping else _SRUN_AHEAD
            if step.number in self._dead or (ended := step.ended_for()) is None:
                continue
            if self._allocation is None or ended >= margin:
                self._dead.append(step.number)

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
        status, timeout = step.process.returncode, self._settings.start_timeout
        if status == EXIT_OUT_OF_TIME:
            post.vacated = OUT_OF_TIME
        elif post.state is not None:
            post.loss = "it ended while the matcher was away"
        elif step.number in self._dead and status < 0:
            post.loss = f"{starter} was killed by signal {-status}"
        elif step.number in self._dead:
            post.vacated = f"{starter} ended with status {status} before the pilot joined"
        elif time.monotonic() - step.began > timeout:
            started = "the pilot started by srun" if self._allocation else starter
            post.vacated = f"{started} did not join within {format_duration(timeout)} (--start-timeout)"

    def _restart_lost(self) -> None:
        """Those that shared a step share the next, so that a dead srun is not replaced by a thousand."""
        groups: dict[tuple[_Step, str], list[_Post]] = {}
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
            self._notify(f"The pilot on {_some(nodes)} is lost ({why}); starting another.")
            step = self._spawn(nodes)
            for post in posts:
                post.step, post.state = step, None

    def _report_absent(self, posts: list[_Post]) -> None:
        if posts := [post for post in posts if post.vacated != OUT_OF_TIME]:
            self._notify(f"Going on without some nodes: {self._describe(posts)}.")

    def _describe(self, posts: list[_Post]) -> str:
        nodes: dict[str | None, list[str]] = {}
        for post in posts:
            nodes.setdefault(post.vacated, []).append(post.node)
        text = "; ".join(f"on {_some(names)}, {reason}" for reason, names in nodes.items())
        if any(post.state is None for post in posts) and (access := self._folder.read_access()):
            text += (
                f". The addresses to try were {', '.join(access.addresses)}; "
                f"pilots' logs are in {self._folder.logs}"
            )
        return text

    def _press(self, step: _Step, waited: float, unmanned: float, hurry: bool) -> None:
        """`unmanned` counts from its last pilot's farewell, after which that still has to clean up."""
        if waited > self._grace + _CLEAN_UP or unmanned > 5 * _WAIT_FOR_ABSENT:
            step.process.kill()
        elif self._allocation is not None:
            if unmanned > _WAIT_FOR_ABSENT and not self._ends_by_itself(step):
                step.terminate()
        elif hurry or waited > 1:
            step.process.send_signal(signal.SIGQUIT if hurry and not unmanned else signal.SIGTERM)
            step.process.send_signal(signal.SIGCONT)  # It may be frozen.

    def _ends_by_itself(self, step: _Step) -> bool:
        states = (post.state for post in self._posts.values() if post.step is step)
        return not step.has_strays and all(state not in (None, PilotState.LOST) for state in states)

    def _await_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        running = [step for step in self._steps if step.process.poll() is None]
        for step in running:
            with suppress(subprocess.TimeoutExpired):
                step.process.wait(max(deadline - time.monotonic(), 0))
        if not running:
            time.sleep(min(seconds, 0.03))


def _some(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:10]) + (f" and {len(nodes) - 10} more" if len(nodes) > 10 else "")
