"""A run's pilots: one here, or one on each node of the allocation. Starts them, restarts them, stops them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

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
from pilotage.slurm.allocation import Allocation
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
        self._ended_at: float | None = None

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
        self.restarts: list[float] = []
        self.vacated: str | None = None
        """Why it is to have no pilot."""


class Crew:
    def __init__(
        self,
        folder: StateFolder,
        settings: Settings,
        allocation: Allocation | None,
        run: str,
        notify: Callable[[str], None],
    ) -> None:
        self._folder, self._settings, self._allocation, self._notify = folder, settings, allocation, notify
        self._launch = Launch(
            os.fsencode(folder.path), settings, run, 0, ProcessIdentity.own(), allocation is not None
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

    def start(self, uses_gpus: bool) -> None:
        groups: Sequence[Sequence[str]] = [[os.uname().nodename]]
        if self._allocation is not None:
            from pilotage.slurm.srun import step_groups

            groups = step_groups(self._allocation, os.environ)
            if not uses_gpus and any(
                os.environ.get(name) for name in ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_GPUS")
            ):
                self._notify(
                    "This allocation has GPUs, and no job asks for one, so none will see any: add --gpus 1."
                )
        for nodes in groups:
            step = self._spawn(nodes)
            for node in nodes:
                self._posts[printable(self._launch.settings_on(node).name or node)] = _Post(node, step)

    def tend(self, pilots: list[RunPilot]) -> str | None:
        """Acts on what the matcher says of the pilots. Returns why the run cannot go on, if it cannot."""
        by_name = {pilot.name: pilot for pilot in pilots}
        self._note_deaths(pilots)
        absent = []
        for name, post in self._posts.items():
            pilot = by_name.get(name)
            if pilot is not None and pilot.launch == post.step.number:
                self._follow(post, pilot)
            elif post.vacated is None and (problem := self._absence(post)):
                post.vacated = problem
                absent.append(post)
        if any(post.vacated is None for post in self._posts.values()) or any(
            p.state not in _GONE for p in pilots
        ):
            self._report_absent(absent)
            return None
        return f"no pilot is left: {self._describe(list(self._posts.values()))}"

    def stop(self, pilots: list[RunPilot] | None, hurry: bool) -> bool:
        """Call until it is true. The matcher tells the pilots; signals are for those that it cannot reach."""
        now = time.monotonic()
        if self._stopping_since is None:
            self._stopping_since = now
            unheard = [post for post in self._posts.values() if post.state is None and post.vacated is None]
            if len(unheard) < len(self._posts) and now - self._began > _WAIT_FOR_ABSENT:
                for post in unheard:
                    post.vacated = "its pilot had not joined when the run ended"
                self._report_absent(unheard)
        waited = now - self._stopping_since
        if pilots is None:
            return False
        self._note_deaths(pilots)
        live = {pilot.launch for pilot in pilots if pilot.state not in _GONE}
        for step in self._steps:
            self._press(step, waited, hurry, has_pilots=step.number in live)
        if all(
            step.ended_for() is not None and (step.number not in live or step.number in self._dead)
            for step in self._steps
        ):
            return True
        self._await_exit(0.03)
        return False

    def abandon(self) -> None:
        """With no matcher to tell them. Local pilots spool their results."""
        for step in self._steps:
            step.process.terminate()
        self._await_exit(self._grace + 5)
        for step in self._steps:
            step.process.kill()

    @property
    def _grace(self) -> float:
        return LONGEST_DEFAULT_GRACE if self._settings.grace is None else self._settings.grace

    def _spawn(self, nodes: Sequence[str]) -> _Step:
        walltime = self._settings.walltime
        settings = structs.replace(
            self._settings,
            idle_timeout=None,
            walltime=None if walltime is None else max(walltime - (time.monotonic() - self._began), 0),
        )
        launch = structs.replace(self._launch, settings=settings, number=len(self._steps) + 1)
        argv, environ = [*python_module("pilotage.agent"), msgspec.json.encode(launch).decode()], None
        if self._allocation is not None:
            from pilotage.slurm.srun import pilot_step

            argv, environ = pilot_step(self._allocation, nodes, argv, os.environ)
        try:
            # In a session of its own: srun would answer the terminal's Ctrl-C by killing its tasks outright.
            process = subprocess.Popen(
                argv, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True
            )
        except OSError as error:
            raise UnreachableError(
                f"cannot run {argv[0]} to start pilots on {_some(nodes)}: {error.strerror}"
            ) from None
        self._steps.append(_Step(launch.number, process))
        return self._steps[-1]

    def _note_deaths(self, pilots: list[RunPilot]) -> None:
        stopping = {pilot.launch for pilot in pilots if pilot.state == PilotState.DRAINING}
        for step in self._steps:
            margin = (
                0.0
                if self._allocation is None
                else _SRUN_AHEAD_OF_STOPPING
                if step.number in stopping
                else _SRUN_AHEAD
            )
            if step.number not in self._dead and (ended := step.ended_for()) is not None and ended >= margin:
                self._dead.append(step.number)

    def _follow(self, post: _Post, pilot: RunPilot) -> None:
        if pilot.state == post.state:
            return
        post.state, post.vacated = pilot.state, None
        if pilot.state == PilotState.ENDED:
            post.vacated = pilot.reason or "its pilot left"
        elif pilot.state == PilotState.LOST:
            self._restart(post, pilot.reason or "it was lost")

    def _absence(self, post: _Post) -> str | None:
        """Why a node's pilot, of which the matcher knows nothing, should be waited for no longer."""
        step, starter = post.step, "srun" if self._allocation else "the pilot"
        status = step.process.returncode
        if status == EXIT_OUT_OF_TIME:
            return OUT_OF_TIME
        if step.number in self._dead and (post.state or status < 0):
            self._restart(post, f"{starter} ended with status {status}")
        elif step.number in self._dead:
            return f"{starter} ended with status {status} before the pilot joined"
        elif post.state is None and time.monotonic() - step.began > self._settings.start_timeout:
            return (
                "the pilot did not join within "
                f"{format_duration(self._settings.start_timeout)} (--start-timeout)"
            )
        return None

    def _restart(self, post: _Post, why: str) -> None:
        now = time.monotonic()
        if self._allocation is None:
            post.step.process.kill()  # It may only be frozen. Its workers clean up.
        post.restarts = [at for at in post.restarts if now - at < _RESTART_WINDOW]
        if len(post.restarts) >= MAX_RESTARTS:
            post.vacated = f"its pilot was restarted {MAX_RESTARTS} times within an hour; last: {why}"
            self._notify(f"Giving up on {post.node}: {post.vacated}.")
            return
        self._notify(f"The pilot on {post.node} is lost ({why}); starting another.")
        post.restarts.append(now)
        post.step, post.state = self._spawn([post.node]), None

    def _report_absent(self, posts: list[_Post]) -> None:
        if posts := [post for post in posts if post.vacated != OUT_OF_TIME]:
            self._notify(f"Going on without some nodes. {self._describe(posts)}.")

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

    def _press(self, step: _Step, waited: float, hurry: bool, has_pilots: bool) -> None:
        if waited > self._grace + _CLEAN_UP or (not has_pilots and waited > 5 * _WAIT_FOR_ABSENT):
            step.process.kill()
        elif self._allocation is not None:
            if not has_pilots and waited > _WAIT_FOR_ABSENT and not self._all_ended(step):
                step.process.terminate()
        elif hurry:
            step.process.send_signal(signal.SIGQUIT if has_pilots else signal.SIGTERM)
        elif waited > 1:
            step.process.terminate()

    def _all_ended(self, step: _Step) -> bool:
        return all(
            post.state is not None and post.state != PilotState.LOST
            for post in self._posts.values()
            if post.step is step
        )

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
