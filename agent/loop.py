"""The pilot's loop: one poll for the matcher, the pool and signals, with deadlines as data."""

import logging
import os
import signal
import time
from contextlib import suppress
from functools import partial

import zmq

from pilotage.agent.folder_link import FolderLink
from pilotage.agent.job_agent import JobAgent
from pilotage.agent.node.allocation_watch import AllocationWatch
from pilotage.agent.uplink import Uplink
from pilotage.ce.pool import PoolCE
from pilotage.core.process.background import Background
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.process.signals import SignalInbox
from pilotage.core.process.titles import set_title
from pilotage.core.protocol import wire
from pilotage.core.protocol.messages import Phase
from pilotage.core.units import plural
from pilotage.store.folder import StateFolder
from pilotage.store.spool import spool_report

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
# Slurm's SIGKILL may be close, and the spool serves as well as an answer.
_FAREWELL_SECONDS = 0.4
_SPOOL_PATIENCE, _SPOOL_AGAIN = 60.0, 0.1
_FOLDER_SECONDS = 0.05


class PilotLoop:
    def __init__(
        self,
        agent: JobAgent,
        pool: PoolCE,
        uplink: Uplink,
        folder_link: FolderLink,
        folder: StateFolder,
        log: logging.Logger,
        owner: ProcessIdentity | None,
    ) -> None:
        self._agent, self._pool, self._uplink = agent, pool, uplink
        self._folder, self._log, self._owner = folder, log, owner
        self._folder_link = folder_link
        self._spooling: Background[None] | None = None
        self._next_folder_turn = 0.0
        allocation = agent.hello.offer.allocation
        self._watch = AllocationWatch(allocation) if allocation else None
        self._store: str | None = None
        self._next_chores = 0.0
        self._gone_at: float | None = None
        self.signal: signal.Signals | None = None

    def run(self, signals: SignalInbox) -> None:
        agent, pool, uplink = self._agent, self._pool, self._uplink
        pool_fd, signals_fd = pool.fileno(), signals.fileno()
        wake_ups = [
            (fd, zmq.POLLIN) for fd in (pool_fd, signals_fd, *([self._watch.wake_up] if self._watch else []))
        ]
        while not self._has_left():
            due = min(agent.next_deadline(), uplink.next_look, pool.next_deadline() or uplink.next_look)
            sources: list[tuple[wire.Socket | int, int]] = [*wake_ups, *uplink.sources()]
            wait = due - time.monotonic()
            if slack := agent.bench.slack():  # Let results pile up, and take many at one waking.
                sources, wait = sources[1:], min(wait, slack)
            ready = wire.poll(sources, wait)
            now = time.monotonic()
            if signals_fd in ready:
                for number in signals.take():
                    self._obey(number, now)
            if len(ready) > (pool_fd in ready):
                for message in uplink.receive():
                    agent.receive(message, now)
            if now >= uplink.next_look or not uplink.is_up:
                self._tend_uplink(now)
            if self._watch is not None:
                self._ask_slurm(self._watch, self._watch.wake_up in ready, now)
            pool.poll()
            if now >= self._next_folder_turn:
                self._next_folder_turn = now + _FOLDER_SECONDS
                self._folder_link.tend(uplink.is_up, now)
            agent.cycle(now)
            if report := agent.outgoing(now):
                uplink.send(report)
            if now >= self._next_chores or agent.notes:
                self._chores(now)

    def _obey(self, number: signal.Signals, now: float) -> None:
        # Slurm sends SIGTERM twice, so only a second Ctrl-C skips the grace.
        if number == signal.SIGQUIT or number == self.signal == signal.SIGINT:
            self._agent.hurry(f"it received {number.name}", now)
        self._agent.stop(f"it received {number.name}", now)
        self.signal = self.signal or number

    def _tend_uplink(self, now: float) -> None:
        uplink, reporter = self._uplink, self._agent.reporter
        came_up = uplink.tend(now, reporter.heard_at, reporter.heartbeat)
        if uplink.access is not None:
            if reporter.has_met and self._store not in (None, uplink.access.store):
                # Its job IDs would mean other jobs there.
                self._agent.stop("its state folder was made anew", now)
                self._agent.reporter.joined, self._agent.gave_up = False, True
                uplink.close()
                return
            self._store = uplink.access.store
        if came_up:
            self._log.info("connected to the matcher (%s)", uplink.describe())
            reporter.full_due = now

    def _ask_slurm(self, watch: AllocationWatch, woken: bool, now: float) -> None:
        if woken:
            with suppress(BlockingIOError):
                os.eventfd_read(watch.wake_up)
        if self._agent.watches_allocation and (facts := watch.poll(now)):
            self._agent.learn(facts, now)

    def _chores(self, now: float) -> None:
        agent = self._agent
        self._next_chores = now + 0.25
        for note in agent.notes:
            self._log.info("%s", note)
        agent.notes.clear()
        if self._owner is not None and self._owner.is_alive() is False:
            agent.stop("its run is gone", now)
        link = "" if self._uplink.is_up else ", looking for the matcher"
        set_title(
            f"agent {agent.hello.offer.name}: {agent.phase}, {plural(len(agent.bench.seats), 'job')}{link}"
        )

    def _has_left(self) -> bool:
        agent, now = self._agent, time.monotonic()
        if agent.phase is not Phase.GONE:
            return False
        if agent.said_farewell or not (agent.reporter.has_met or self._uplink.is_up):
            return True
        self._gone_at = self._gone_at or now
        if self._uplink.is_up and now - self._gone_at < _FAREWELL_SECONDS:
            return False
        results = agent.reporter.unacknowledged
        if self._spooling is None:
            self._spooling = Background(partial(spool_report, self._folder, agent.report(now, full=True)))
        is_done, error = self._spooling.is_done(_SPOOL_AGAIN), self._spooling.error
        if is_done and error is None:
            self._log.info("spooled %s for the next matcher", plural(len(results), "result"))
            return True
        if not results or now - self._gone_at > _SPOOL_PATIENCE or isinstance(error, FileNotFoundError):
            self._log.error("cannot spool the last report: %s", error or "the state folder hangs")
            return True
        if error is not None:
            self._spooling = None
            time.sleep(_SPOOL_AGAIN)
        agent.reporter.full_due = now  # The matcher may yet answer.
        return False
