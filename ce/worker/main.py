"""A worker: a small, long-lived process that runs one job at a time and outlives all of its processes."""

from __future__ import annotations

import math
import os
import signal
import time
from collections import deque
from contextlib import suppress

from msgspec import ValidationError
from msgspec.msgpack import Decoder

from pilotage.ce.attempt import Attempt
from pilotage.ce.event_loop import Loop
from pilotage.ce.inner import InnerCE
from pilotage.ce.job import PlainJob
from pilotage.ce.messages import (
    Abandon,
    Dismiss,
    End,
    Finished,
    HandedBack,
    Hello,
    Hurry,
    Order,
    Permit,
    Report,
    Run,
    RunBeside,
    Setup,
    Unframer,
    Warn,
    framed,
)
from pilotage.ce.output.capture import Capture
from pilotage.ce.output.thread import OutputThread
from pilotage.ce.processes import linux
from pilotage.ce.processes.kill_switch import KillSwitch
from pilotage.ce.scratch.folders import Scratch
from pilotage.ce.standard import StandardCE
from pilotage.ce.verdict import STOP_SIGNALS
from pilotage.ce.worker.file_thread import FileThread
from pilotage.ce.worker.results import Delivery
from pilotage.core.model.states import Outcome
from pilotage.core.output import OutputSink, Spool
from pilotage.core.process.titles import set_title
from pilotage.core.results import Result
from pilotage.core.text import printable

IDLE, LAUNCHING = 0.0, -1.0
_CHECK_SECONDS = 1.0

_decode_order = Decoder[Order](Order).decode
_decode_job = Decoder(PlainJob).decode


class Worker:
    def __init__(
        self,
        name: str,
        socket: int,
        setup: Setup,
        sink: OutputSink,
        inner: InnerCE,
        spool: Spool | None,
        progress: memoryview[float],
    ) -> None:
        self.setup = setup
        self.inner = inner
        self.inner_reads_output = type(inner).finish is not StandardCE.finish
        """Its bookkeeping may, so that must wait until the output is written."""
        self.progress = progress
        """Memory that the template reads if we die: IDLE, LAUNCHING, or when the payload started."""
        self.loop = Loop()
        self._output = OutputThread(sink)
        self.capture = Capture(self._output, self.loop)
        self._delivery = Delivery(self._output, spool, self.tell)
        self.note_obstacle = self._delivery.note_obstacle
        self.file_thread = FileThread(self.loop, self._take_file_news)
        self.kill_switch = KillSwitch()
        self.scratch = Scratch(setup.scratch, name)
        self.continued_at = float("-inf")
        self._activity = ""
        self._socket = socket
        self._unframer = Unframer()
        self._base_env: dict[bytes, bytes] = {}
        self._attempt: Attempt | None = None
        self._line: deque[Run] = deque()
        """Jobs that follow the present one, provided that it turns out to be short."""
        self._permitted_until = self._next_check = self._leave_by = math.inf
        self._is_dismissed = False
        self._has_pool = True
        self._may_be_killed = False
        self._all_cpus = os.sched_getaffinity(0)
        self._cpu_set: tuple[int, ...] = ()
        self._signals = linux.open_signals([signal.SIGCHLD, signal.SIGCONT, *STOP_SIGNALS])

    def serve(self) -> None:
        linux.adopt_orphans()
        self.loop.watch(self._signals, self._take_signals)
        self.loop.watch(self._socket, self._take_orders)
        self.loop.watch(self._output.wake_up, self._take_output_news)
        self.show("idle")
        # If the pool has given up on us, it has also failed the job that waits in our socket.
        self._has_pool = self.tell(Hello(os.getpid()))
        while self._has_pool or self._attempt or self._awaits_output():
            try:
                if self._line and self._attempt is None:
                    self._start_next()
                else:
                    self.loop.turn(self._next_check)
            except Exception as error:
                if self._attempt is None:
                    raise
                self._attempt.crash(error)
            if self._attempt and (result := self._attempt.settle()):
                self._finish(self._attempt, result)
            self._check()
        self.scratch.close()
        self._delivery.await_spool(self.setup.patience)

    def is_permitted(self) -> bool:
        return time.monotonic() <= self._permitted_until

    def tell(self, report: Report) -> bool:
        data = framed(report)
        try:
            while data:
                data = data[os.write(self._socket, data) :]
        except ConnectionError:
            return False  # The pool is gone, which the next read finds out too.
        return True

    def hand_back(self) -> None:
        if self._line:
            self.tell(HandedBack(len(self._line)))
            self._line.clear()

    def show(self, activity: str) -> None:
        if activity != self._activity:
            self._activity = activity
            set_title(f"worker {self.setup.name}".rstrip() + f": {activity}")

    def pin(self, cpu_set: tuple[int, ...]) -> None:
        """Pin the worker itself, so that the payload is pinned from its first instruction."""
        if cpu_set != self._cpu_set:
            self._cpu_set = cpu_set
            try:
                os.sched_setaffinity(0, cpu_set or self._all_cpus)
            except OSError:  # None of these CPUs exists, and pinning is only an aid.
                with suppress(OSError):
                    os.sched_setaffinity(0, self._all_cpus)

    def _awaits_output(self) -> bool:
        return bool(self._delivery.unsaved) and time.monotonic() < self._leave_by

    def _check(self) -> None:
        """Keep the deadlines that outlast a job: the permit's, and that of a write which hangs."""
        now = time.monotonic()
        if now > self._permitted_until:
            if self._attempt and not self._attempt.family.killed:
                self._attempt.family.pause()
            self._delivery.spool()
            self._next_check = now + _CHECK_SECONDS if self._attempt else math.inf
        else:
            self._next_check = self._permitted_until
        if self._may_be_killed and self._attempt is None:  # Output can wait for longer than Slurm does.
            self._may_be_killed = False
            self.scratch.close()
        if self._output.is_busy:
            self._delivery.note_trouble()
            self._next_check = min(self._next_check, now + _CHECK_SECONDS)

    def _take_output_news(self) -> None:
        self._delivery.take_news()
        self.capture.go_on()

    def _take_file_news(self) -> None:
        if self._attempt:
            self._attempt.go_on()

    def _take_signals(self) -> None:
        signals = linux.read_signals(self._signals)
        if signal.SIGCONT in signals:
            self.continued_at = time.monotonic()
        if signals & STOP_SIGNALS:
            self._may_be_killed = True
        if self._attempt:
            if signals & STOP_SIGNALS:
                self.hand_back()
                self._attempt.interrupt()
            self._attempt.family.reap()

    def _take_orders(self) -> None:
        try:
            data = os.read(self._socket, 65536)
        except ConnectionError:
            data = b""
        if not data:
            self._lose_pool()
            return
        previous = self._attempt
        for body in self._unframer.feed(data):
            order = _decode_order(body)
            if isinstance(order, Run):
                (self._line.append if self._attempt else self._accept)(order)
            elif isinstance(order, Permit):
                self._permit(order.until)
            elif isinstance(order, Abandon):
                self._delivery.abandon(order.number)
            elif isinstance(order, Dismiss):
                self._is_dismissed = True
            elif self._attempt:  # Otherwise the order crossed with the result.
                self.hand_back()
                self._obey(self._attempt, order)
        if self._attempt and self._line:
            self._attempt.lead_line()
        # Only now, so that a job whose end was ordered with it never starts.
        if self._attempt and previous is None:
            self._attempt.launch(self._base_env)

    def _permit(self, until: float) -> None:
        attempt = self._attempt
        if attempt and attempt.is_ending and not self.is_permitted():
            attempt.hurry()  # It was ended while paused, so its next attempt may be running.
        self._permitted_until = until
        if attempt and self.is_permitted():
            attempt.family.resume()

    def _start_next(self) -> None:
        self._accept(self._line.popleft())
        if self._attempt:
            if self._line:
                self._attempt.lead_line()
            self._attempt.launch(self._base_env)

    def _accept(self, order: Run) -> None:
        if order.base_env is not None:
            self._base_env = order.base_env
            self._base_env.pop(b"PILOTAGE_DEADLINE", None)  # That of a job which submitted this one.
        try:
            job = _decode_job(order.job)
        except ValidationError as error:
            self.tell(Finished(Result(Outcome.LAUNCH_FAILED, printable(f"not a valid job: {error}", 200))))
            return
        self.progress[0] = LAUNCHING
        self._attempt = Attempt(self, job)

    def _obey(self, attempt: Attempt, order: Order) -> None:
        if isinstance(order, End):
            self._take_signals()  # Slurm's SIGTERM may be why the payload has just exited.
            if order.key == attempt.job.key:
                attempt.end(order.outcome, order.reason)
        elif isinstance(order, Warn):
            attempt.warn(order.signal)
        elif isinstance(order, Hurry):
            attempt.hurry()
        elif isinstance(order, RunBeside):
            attempt.run_beside(order)

    def _lose_pool(self) -> None:
        self._has_pool, self._may_be_killed = False, True
        self._line.clear()
        self.loop.unwatch(self._socket)
        if not self._is_dismissed:
            self._leave_by = time.monotonic() + self.setup.patience
            if self._permitted_until != math.inf:
                self._permitted_until = -math.inf  # The matcher is about to give the job to another pilot.
        if self._attempt:
            self._attempt.end(Outcome.LOST, "its pilot is gone")

    def _finish(self, attempt: Attempt, result: Result) -> None:
        self._attempt = None
        self._may_be_killed |= result.outcome is Outcome.INTERRUPTED
        self.loop.cancel_timers()
        self._delivery.finish(attempt.job, result, attempt.output)
        self.kill_switch.release()
        self.progress[0] = IDLE
        self.show("idle")
