"""The processes behind a run's pilots, each a pilot or an srun: starting them and seeing them gone."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec import structs

from pilotage.backends.slurm.allocation import Allocation
from pilotage.core.errors import UnreachableError
from pilotage.core.model.settings import Settings
from pilotage.core.model.states import PilotState
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.process.interpreter import python_module
from pilotage.core.protocol.launch import LONGEST_DEFAULT_GRACE, Launch
from pilotage.core.protocol.requests import RunPilot
from pilotage.store.folder import StateFolder

if TYPE_CHECKING:
    from pilotage.backends.slurm.launcher import PilotSteps
    from pilotage.run.step_end import StepEnd

WAIT_FOR_ABSENT = 3.0
GONE = (PilotState.LOST, PilotState.ENDED)
# Payloads die with their pilot, but take a moment to. So does a killed srun's pilot that is about to join.
_MARGIN = 1.0
_CLEAN_UP = 60.0


class Step:
    """One process of ours: a pilot, or srun."""

    def __init__(self, number: int, process: subprocess.Popen[bytes], end: "StepEnd | None") -> None:
        self.number, self.process = number, process
        self.end = end
        """For an srun."""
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

    @property
    def is_over(self) -> bool:
        """No pilot of it is still to join."""
        ended = self.ended_for()
        return ended is not None and (self.end is None or ended >= _MARGIN)

    def is_dead(self, has_live_pilots: bool) -> bool:
        """Whether its payloads are surely gone. Slurm is asked only while that matters."""
        ended = self.ended_for()
        if ended is not None and self.end is not None:
            ended = self.end.ended_for() if has_live_pilots else None
        elif ended is not None and self.process.returncode >= 0:
            return True  # A pilot exits only after its jobs.
        return ended is not None and ended >= _MARGIN


class Steps:
    def __init__(
        self, folder: StateFolder, settings: Settings, allocation: Allocation | None, run: str
    ) -> None:
        self._settings, self._allocation = settings, allocation
        self.launch = Launch(
            os.fsencode(folder.path), settings, run, 0, ProcessIdentity.own(), allocation is not None
        )
        self.began = time.monotonic()
        """What --walltime counts from."""
        self.dead: list[int] = []
        self._steps: list[Step] = []
        self._planners: dict[int | None, PilotSteps] = {}
        self._standby: subprocess.Popen[bytes] | None = None
        self._stopping_since: float | None = None

    @contextmanager
    def standing_by(self) -> Iterator[None]:
        """A local pilot starts its interpreter now, beside the matcher's, and does no more until `spawn`."""
        if self._allocation is None:
            self._standby = self._start_process(
                [os.uname().nodename], self._argv(stands_by=True), stands_by=True
            )
        try:
            yield
        finally:
            if self._standby is not None:
                with suppress(subprocess.TimeoutExpired):
                    self._standby.communicate(timeout=WAIT_FOR_ABSENT)
                self._standby.kill()
                self._standby.wait()

    def stop(self, pilots: list[RunPilot], hurry: bool) -> bool:
        now = time.monotonic()
        if self._stopping_since is None:
            self._stopping_since = now
            for step in self._steps:
                step.manned_at = now
        self.note_deaths(pilots)
        live = {pilot.launch for pilot in pilots if pilot.state not in GONE}
        for step in self._steps:
            if step.number in live:
                step.manned_at = now
            self._press(step, now - self._stopping_since, now - step.manned_at, hurry)
        # Where Slurm cannot say what became of a pilot, a matcher gives it up in time.
        awaited = live - set(self.dead) if now - self._stopping_since < self._grace + _CLEAN_UP else set()
        if all(step.ended_for() is not None and step.number not in awaited for step in self._steps):
            return True
        self._await_exit(0.03)
        return False

    def abandon(self, is_hurried: Callable[[], bool]) -> None:
        running = [step for step in self._steps if step.process.poll() is None]
        signalled: set[str] = set()
        ends = [step.end for step in running if step.end is not None]
        for job_id in {end.job_id for end in ends}:
            from pilotage.backends.slurm.launcher import terminate_steps

            signalled |= terminate_steps(job_id, {end.name for end in ends if end.job_id == job_id})
        for step in running:
            if step.end is None or step.end.name not in signalled:
                step.terminate()
        give_up_at = time.monotonic() + self._grace + 5
        while any(step.process.poll() is None for step in running) and time.monotonic() < give_up_at:
            self._await_exit(0.1)
            if is_hurried():
                give_up_at = min(give_up_at, time.monotonic() + 1)
        for step in self._steps:
            step.process.kill()

    @property
    def _grace(self) -> float:
        return LONGEST_DEFAULT_GRACE if self._settings.grace is None else self._settings.grace

    def spawn(self, component: Allocation | None, nodes: Sequence[str]) -> dict[str, Step]:
        """Starts a pilot on each of these nodes of the component, or one here. Returns each node's step."""
        if component is not None:
            return self._spawn_in(component, nodes)
        process = self._standby or self._start_process(nodes, self._argv(stands_by=False))
        self._standby = None
        if process.stdin is not None:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(b"!")
        self._steps.append(Step(len(self._steps) + 1, process, None))
        return dict.fromkeys(nodes, self._steps[-1])

    def _spawn_in(self, component: Allocation, nodes: Sequence[str]) -> dict[str, Step]:
        from pilotage.backends.slurm.launcher import PilotSteps
        from pilotage.run.step_end import StepEnd

        if component.het_group not in self._planners:
            self._planners[component.het_group] = PilotSteps(component, os.environ)
        planner, started = self._planners[component.het_group], {}
        for group in planner.groups(nodes):
            number = len(self._steps) + 1
            name = f"pilotage-{self.launch.run}-{number}"
            process = self._start_process(group, *planner.command(group, self._argv(stands_by=False), name))
            self._steps.append(Step(number, process, StepEnd(component.job_id, name, group)))
            started.update(dict.fromkeys(group, self._steps[-1]))
        return started

    def _argv(self, stands_by: bool) -> list[str]:
        walltime = self._settings.walltime
        settings = structs.replace(
            self._settings,
            idle_timeout=None,
            walltime=None if walltime is None else max(walltime - (time.monotonic() - self.began), 0),
        )
        launch = structs.replace(
            self.launch, settings=settings, number=len(self._steps) + 1, stands_by=stands_by
        )
        return [*python_module("pilotage.agent"), msgspec.json.encode(launch).decode()]

    @staticmethod
    def _start_process(
        nodes: Sequence[str], argv: list[str], environ: dict[str, str] | None = None, stands_by: bool = False
    ) -> subprocess.Popen[bytes]:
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
                f"cannot run {argv[0]} to start pilots on {some_nodes(nodes)}: {error.strerror}"
            ) from None

    def note_deaths(self, pilots: list[RunPilot]) -> None:
        live = {pilot.launch for pilot in pilots if pilot.state not in GONE}
        for step in self._steps:
            if step.number not in self.dead and step.is_dead(step.number in live):
                self.dead.append(step.number)

    def _press(self, step: Step, waited: float, unmanned: float, hurry: bool) -> None:
        """`unmanned` counts from its last pilot's farewell, after which that still has to clean up."""
        if waited > self._grace + _CLEAN_UP or unmanned > 5 * WAIT_FOR_ABSENT:
            step.process.kill()
        elif self._allocation is not None:
            if unmanned > WAIT_FOR_ABSENT and step.has_strays:
                step.terminate()
        elif hurry or waited > 1:
            step.process.send_signal(signal.SIGQUIT if hurry and not unmanned else signal.SIGTERM)
            step.process.send_signal(signal.SIGCONT)  # It may be frozen.

    def _await_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        running = [step for step in self._steps if step.process.poll() is None]
        for step in running:
            with suppress(subprocess.TimeoutExpired):
                step.process.wait(max(deadline - time.monotonic(), 0))
        if not running:
            time.sleep(min(seconds, 0.03))


def some_nodes(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:10]) + (f" and {len(nodes) - 10} more" if len(nodes) > 10 else "")
