"""Starts the hooks that are due, in the background, since a start can hang on the user's files."""

import logging
import os
import subprocess
from collections.abc import Callable
from functools import partial

from msgspec import Struct, msgpack

from pilotage.core.process.background import BackgroundCall, InBackground
from pilotage.core.process.clock import Clock
from pilotage.core.process.interpreter import python_module
from pilotage.core.text import printable
from pilotage.matcher.events.types import HookStarted
from pilotage.matcher.hooks.orders import HookCall, HookOrder
from pilotage.matcher.machine import Matcher
from pilotage.store.folder import StateFolder

_TRY_AGAIN_SECONDS = 10.0
_LEAVING_SECONDS = 5.0


class HookReport(Struct, frozen=True):
    """Which hooks have started, now or at an earlier try, and why the others have not."""

    started: list[HookStarted]
    trouble: str = ""


def start_runner(order: bytes) -> HookReport:
    """Returns once each hook has started. They are not our children, and outlast this matcher."""
    argv = python_module("pilotage.matcher.hooks.runner")
    done = subprocess.run(
        argv, input=order, capture_output=True, start_new_session=True, cwd="/", check=False
    )
    started = [HookStarted(*map(int, line.split())) for line in done.stdout.splitlines()]
    return HookReport(started, printable(done.stderr.strip().rpartition(b"\n")[2], 500))


class HookStarter:
    """Tries each hook that is due until it has started. A try that repeats another runs nothing."""

    def __init__(
        self,
        folder: StateFolder,
        in_background: InBackground,
        clock: Clock,
        log: logging.Logger,
        start: Callable[[bytes], HookReport] = start_runner,
    ) -> None:
        self._folder, self._in_background, self._start = folder, in_background, start
        self._clock, self._log = clock, log
        self._tries: list[tuple[list[int], BackgroundCall[HookReport]]] = []
        """Those under way, each with its batches."""
        self._next_try: dict[int, float] = {}
        """By batch, after a try that failed."""

    def start_due(self, machine: Matcher) -> None:
        """Called after a commit, so that only stored ends are acted on."""
        if not machine.ends.due:
            return
        now, archive = self._clock.monotonic(), machine.jobs.archive
        self._next_try = {batch: at for batch, at in self._next_try.items() if at > now}
        busy = {batch for batches, _ in self._tries for batch in batches} | self._next_try.keys()
        calls = []
        for row in (row for row in machine.ends.due.values() if row.batch not in busy):
            batch = archive.batch(row.batch)
            umask = batch.limits.umask if batch.limits else None
            calls.append(HookCall(row, batch.source, batch.environment, umask))
        if calls:
            environments = {call.environment: archive.environment(call.environment) for call in calls}
            order = msgpack.encode(HookOrder(os.fsencode(self._folder.path), calls, environments))
            batches = [call.row.batch for call in calls]
            self._tries.append((batches, self._in_background(partial(self._start, order))))

    def collect(self, machine: Matcher, is_leaving: bool = False) -> None:
        """Tells the state machine what has started. A matcher that is leaving waits a little for that."""
        deadline = self._clock.monotonic() + _LEAVING_SECONDS * is_leaving
        for batches, call in list(self._tries):
            if not call.is_done(max(deadline - self._clock.monotonic(), 0.0)):
                continue
            self._tries.remove((batches, call))
            report = call.value or HookReport([], str(call.error))
            for started in report.started:
                machine.handle(started, self._clock.time())
                self._log.info("batch %d has ended, and its --on-end has started", started.batch)
            for batch in set(batches) - {started.batch for started in report.started}:
                self._next_try[batch] = self._clock.monotonic() + _TRY_AGAIN_SECONDS
                self._log.error("the --on-end of batch %d cannot start yet: %s", batch, report.trouble)
