"""The shipped matcher loop as a simulated process, which can be held up, stopped, killed and restarted."""

import math
import signal
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import TypeVar

from pilotage.core.errors import FolderUnavailableError
from pilotage.core.protocol import wire
from pilotage.core.protocol.messages import Orders, ToPilot
from pilotage.core.protocol.requests import Attach
from pilotage.harness.simulator.checks.matcher import PILOT_TIMEOUT
from pilotage.harness.simulator.cluster import Cluster
from pilotage.harness.simulator.stand_ins.folder import FakeBackground, FakePilotFiles
from pilotage.harness.simulator.stand_ins.network import FakeListener
from pilotage.harness.simulator.stand_ins.scheduler import FakeScheduler, FakeSchedulerThread
from pilotage.harness.simulator.stand_ins.storage import FakeStorage
from pilotage.harness.simulator.timeline import EPOCH, StoryLog
from pilotage.matcher.hooks.starter import HookStarter
from pilotage.matcher.server.lifetime import MatcherLifetime
from pilotage.matcher.server.liveness import Liveness
from pilotage.matcher.server.loop import MatcherLoop
from pilotage.matcher.server.persistence import Persistence
from pilotage.matcher.server.standby import LOOK_SECONDS
from pilotage.store.db.changes import StoreChanges
from pilotage.store.faults import StoreUnwritableError
from pilotage.store.folder import Access

T = TypeVar("T")
_TO_PILOT = wire.Decoder[ToPilot](ToPilot)
_KEYS = wire.Keys("0" * 40, "0" * 40)
_GATHER = 0.02
# An idle matcher is woken late, as on a busy host, since most of its turns would find nothing to do.
_IDLE_SECONDS = 0.375


class CrashPoint(StrEnum):
    """The moments at which a death does the most harm."""

    BEFORE_COMMIT = "before a commit"
    AFTER_COMMIT = "after a commit"
    AMID_SENDS = "amid its sends"


class _Killed(BaseException):
    """Unwinds the loop of a matcher that has died."""


class SimulatedMatcher:
    """Gives the loop its clock, socket and files, and shows the checks what the loop commits and sends."""

    def __init__(self, cluster: Cluster, scheduler: FakeScheduler) -> None:
        self._cluster, self._scheduler = cluster, scheduler
        self._timeline, self._checks = cluster.timeline, cluster.checks
        self.files = FakePilotFiles(cluster.folder, self.sleep)
        self.storage = FakeStorage(cluster.folder, self.files, self._committed)
        self.next_crash: tuple[CrashPoint, float] | None = None
        """Where it is going to die, and for how long it stays away."""
        self._loop: MatcherLoop | None = None
        self._signals: list[signal.Signals] = []
        self._wakes_at, self._suspended_for = math.inf, 0.0
        self._away: float | None = None
        """Set once it is killed: the seconds until the next one starts."""
        self._is_in_turn = self._is_standing_in = False
        self._starts = 0
        self._run(self._start)

    @property
    def is_up(self) -> bool:
        return self._loop is not None

    def kill(self, away: float) -> None:
        if self._loop is not None:
            self._away = away
            self._wake(0)

    def die_at(self, point: CrashPoint, away: float) -> None:
        self.next_crash = point, away

    def terminate(self) -> None:
        self._signals.append(signal.SIGTERM)
        self._wake(0)

    def suspend(self, seconds: float) -> None:
        self._suspended_for = seconds
        self._wake(0)

    # The loop's clock.

    def monotonic(self) -> float:
        return self._timeline.now

    def time(self) -> float:
        return EPOCH + self._timeline.now

    def clock_gettime(self, clock: int) -> float:
        """A simulated thread uses no CPU time."""
        return 0.0

    def sleep(self, seconds: float, standby_runs: bool = True) -> None:
        """The main thread is held up, and the rest of the cluster goes on."""
        timeline, end, pause = self._timeline, self._timeline.now + seconds, LOOK_SECONDS
        while timeline.now < end:
            timeline.run_until(min(timeline.now + pause, end), lambda: self._away is not None)
            if self._away is not None:
                raise _Killed
            if standby_runs and self._loop is not None and timeline.now < end:
                self._is_standing_in = True
                pause = max(self._loop.standby.look(), 0.1)
                self._is_standing_in = False
        self._checks.held_up(seconds)

    # The loop's socket.

    def wait(self, seconds: float, *descriptors: int) -> bool:
        return self._listener.wait(seconds, *descriptors)

    def receive(self) -> tuple[bytes, bytes] | None:
        if (received := self._listener.receive()) and self._is_standing_in:
            self._timeline.reached["the standby thread answers"] += 1
        elif received:
            self._checks.heard(self._cluster.network.links[received[0]].peer)
        return received

    def send(self, route: bytes, frame: bytes) -> bool:
        link, was_sent = self._cluster.network.links[route], self._listener.send(route, frame)
        if link.is_pilot and isinstance(orders := _TO_PILOT.decode(frame), Orders):
            self._checks.check_orders(link.peer, orders)
            if orders.grants or orders.acks or orders.cancels:
                self.may_die(CrashPoint.AMID_SENDS)
        return was_sent

    def may_die(self, point: CrashPoint) -> None:
        if self.next_crash and self.next_crash[0] is point:
            self._timeline.reach(f"the matcher dies {point}")
            self._away, self.next_crash = self.next_crash[1], None
            raise _Killed

    def check(self, step: Callable[[], None]) -> None:
        self.storage.is_checking = True
        step()
        self.storage.is_checking = False

    def _committed(self) -> None:
        self.check(partial(self._checks.check_commit, self.state.changes))
        self._cluster.hook_checks.check_commit(self.state.changes, self._checks.states)
        self.may_die(CrashPoint.AFTER_COMMIT)

    def _start(self) -> None:
        cluster, self._starts = self._cluster, self._starts + 1
        self._signals.clear()
        self.state = _CheckedPersistence(self, cluster)
        self.state.open(self, [])
        self._listener = FakeListener(cluster.network, self._frame_arrived)
        cluster.folder.published = Access(
            wire.PROTOCOL, "simulated", str(self._starts), ["tcp://matcher:1"], _KEYS, _KEYS
        )
        log = StoryLog("matcher", self._timeline)
        self._loop = MatcherLoop(
            self.state,
            self,
            Liveness(self.files, self, log, cluster.visible.get),
            FakeSchedulerThread(self._timeline, self._scheduler),
            HookStarter(self.storage.folder, self._in_background, self, log, cluster.hook_checks.start),
            MatcherLifetime("service", None, self),
            self._take_signals,
            self,
            log,
        )
        self._loop.start()

    def _in_background(self, call: Callable[[], T]) -> FakeBackground[T]:
        return FakeBackground(call, self._timeline, self._timeline.random.choice((0.0, 0.2, 1.0)), self.sleep)

    def _frame_arrived(self) -> None:
        """Pilots' messages gather into groups. A client's would only make its commands slow."""
        self._wake(_GATHER if self._cluster.network.links[self._listener.frames[-1][0]].is_pilot else 0)

    def _take_signals(self) -> list[signal.Signals]:
        signals, self._signals = self._signals, []
        return signals

    def _wake(self, seconds: float) -> None:
        if (at := self._timeline.now + seconds) < self._wakes_at and self._loop and not self._is_in_turn:
            self._wakes_at = at
            self._timeline.after(seconds, lambda: self._run(self._turn) if at == self._wakes_at else None)

    def _turn(self) -> None:
        loop, seconds, self._suspended_for = self._loop, self._suspended_for, 0.0
        if loop is None or self._away is not None:
            raise _Killed
        if seconds:
            self.sleep(seconds, standby_runs=False)
        loop.take_signals()
        loop.turn()
        if loop.is_over():
            loop.finish()
            raise _Killed

    def _run(self, step: Callable[[], None]) -> None:
        """Runs the start or one turn, and plan the next."""
        timeline, self._is_in_turn, self._wakes_at = self._timeline, True, math.inf
        self._checks.begin_turn()
        try:
            step()
            self._checks.end_turn()
        except (_Killed, FolderUnavailableError, StoreUnwritableError) as end:
            timeline.tell(f"the matcher is gone {end}".strip())
            self._cluster.network.listener = self._loop = None
            timeline.after(self._away or 0.5, partial(self._run, self._start))
            self._away = None
        self._is_in_turn = False
        if self._loop is not None:
            due = self._loop.next_deadline() - timeline.now
            is_busy = due <= 0 or self._listener.frames
            self._wake(_GATHER if is_busy else max(due, _IDLE_SECONDS))


class _CheckedPersistence(Persistence):
    """The shipped persistence, with each load and each commit shown to the checks."""

    def __init__(self, process: SimulatedMatcher, cluster: Cluster) -> None:
        super().__init__(process.storage, PILOT_TIMEOUT)
        self._process, self._checks = process, cluster.checks

    def load(self, now: float, sessions: list[Attach]) -> None:
        super().load(now, sessions)
        self._process.check(partial(self._checks.check_loaded, self.machine))

    def _write(self, changes: StoreChanges) -> None:
        self._process.may_die(CrashPoint.BEFORE_COMMIT)
        self.changes = changes
        super()._write(changes)
