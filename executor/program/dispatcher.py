"""Feeds runners, settles futures, and decides when a runner should leave. All on one thread."""

import codecs
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import zmq

from pilotage.core.protocol.listener import Listener
from pilotage.core.units import plural
from pilotage.executor.connection import frames
from pilotage.executor.program.calls import CallError, CallQueue, ConnectedRunner, SubmittedCall
from pilotage.executor.protocol import Bundle, Dismissal, RunnerHello, RunnerReport

_TURN_SECONDS = 5.0
"""A busy runner gives way to other needs only after this, since starting one is not free."""
_MESSAGES = msgspec.msgpack.Decoder(RunnerHello | RunnerReport)


class RoomReport(NamedTuple):
    """What the matcher last said of the room for runners."""

    wanting: dict[CallQueue, int]
    """The queues with a runner job that waits for room, each with the ID of its first."""
    draining: set[str]


class Dispatcher:
    """Hands queued calls to connected runners, and takes their results."""

    def __init__(self, listener: Listener, max_losses: int, idle_timeout: float) -> None:
        self._listener, self._max_losses, self._idle_timeout = listener, max_losses, idle_timeout
        self.queues: list[CallQueue] = []
        self.submitted: dict[int, CallQueue] = {}
        """The queue of each runner job, for as long as the runner may connect."""
        self.room = RoomReport({}, set())
        self.dismissed: set[int] = set()
        self.lost: deque[tuple[int, int, list[SubmittedCall]]] = deque()
        """The job and attempt of each runner that was lost with calls. `RunnerJobs` finds out why."""
        self._runners: dict[bytes, ConnectedRunner] = {}
        self._early: dict[bytes, RunnerHello] = {}
        self._has_joined: set[int] = set()
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]

    @property
    def has_work(self) -> bool:
        return any(queue.demand for queue in self.queues)

    def read(self) -> None:
        for _ in range(len(self._runners) + 1):
            try:
                route, *pieces = self._listener.socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return
            message = _MESSAGES.decode(b"".join(pieces))
            if isinstance(message, RunnerHello):
                self._early[route] = message
            elif runner := self._runners.get(route):
                self._take_report(runner, message)

    def feed(self) -> None:
        # A runner can be quicker than the answer that names its job.
        for route, hello in list(self._early.items()):
            if queue := self.submitted.get(hello.job):
                del self._early[route]
                self._register(ConnectedRunner(route, hello, queue))
        for queue in self.queues:
            while queue.waiting and queue.waiting[0].future.cancelled():
                queue.waiting.popleft().claim()
            while queue.idle and queue.waiting:
                if self._should_give_way(runner := queue.idle[-1]):
                    self._dismiss(runner)
                elif calls := queue.take_bundle():
                    self._give(queue.idle.pop(), calls)

    def retire_idle(self) -> None:
        now = time.monotonic()
        for runner in [runner for queue in self.queues if not queue.waiting for runner in queue.idle]:
            if now - runner.idle_since > self._idle_timeout or self._should_give_way(runner):
                self._dismiss(runner)

    def requeued(self, jobs: set[int], as_of: float) -> None:
        """These jobs were waiting for a pilot at some time after `as_of`."""
        for runner in list(self._runners.values()):
            if runner.job in jobs and runner.joined_at < as_of:
                self._lose(runner, f"its pilot {runner.pilot} was lost or stopped", is_verdict=False)

    def ended(self, job: int, reason: str, is_verdict: bool, is_last: bool) -> None:
        """`is_verdict`: it ended because of its call, or by request. `is_last`: no other serves its queue."""
        queue = self.submitted.pop(job)
        for runner in [runner for runner in queue.runners.values() if runner.job == job]:
            self._lose(runner, f"its runner on {runner.pilot} ended: {reason}", is_verdict)
        if job not in self._has_joined and is_last and not queue.runners:
            self._fail_queued(queue, lambda: CallError(f"no runner could start for the call: {reason}"))
        self._has_joined.discard(job)
        self.dismissed.discard(job)

    def cancel_queued(self) -> None:
        for queue in self.queues:
            calls = [queue.waiting.popleft() for _ in range(len(queue.waiting))]
            for call in calls:
                call.future.cancel()
            queue.put_back([call for call in calls if call.claim()])

    def close(self, error: Callable[[], BaseException]) -> None:
        """Dismiss every runner, and fail whatever is left."""
        for runner in list(self._runners.values()):
            self._dismiss(runner)
            runner.queue.put_back(runner.calls)
        for queue in self.queues:
            self._fail_queued(queue, error)

    def _register(self, runner: ConnectedRunner) -> None:
        for earlier in [other for other in runner.queue.runners.values() if other.job == runner.job]:
            self._lose(earlier, f"its pilot {earlier.pilot} was lost or stopped", is_verdict=False)
        self._runners[runner.route] = runner.queue.runners[runner.route] = runner
        runner.queue.idle.append(runner)
        self._has_joined.add(runner.job)
        self.dismissed.discard(runner.job)

    def _take_report(self, runner: ConnectedRunner, report: RunnerReport) -> None:
        for stream, decoder, data in zip(
            (sys.stdout, sys.stderr), self._decoders, (report.stdout, report.stderr), strict=True
        ):
            if data:
                with suppress(OSError, ValueError, AttributeError):
                    stream.write(decoder.decode(data))
                    stream.flush()
        held, done, kept = runner.calls, len(report.results), len(runner.calls) - report.given_back
        for call, result in zip(held, report.results, strict=False):
            runner.queue.learn(call, result.seconds)
            call.settle(result)
        runner.queue.put_back(held[kept:])
        runner.calls = held[done:kept]
        if held and not runner.calls:
            runner.idle_since = time.monotonic()
            runner.queue.idle.append(runner)

    def _give(self, runner: ConnectedRunner, calls: list[SubmittedCall]) -> None:
        pickles, function = [], b""
        for call in calls:
            pickles.append((b"" if call.function == function else call.function, call.arguments))
            function = call.function
        runner.calls = calls
        if not self._send(runner, Bundle(pickles, _import_path(runner.queue.options.folder))):
            runner.queue.put_back(calls)
            self._dismiss(runner)

    def _should_give_way(self, runner: ConnectedRunner) -> bool:
        """Whether an idle runner should leave. Between queues, the one with the oldest call goes first."""
        if runner.pilot in self.room.draining:
            return True
        own = runner.queue.waiting
        for queue, job in self.room.wanting.items():
            if queue is runner.queue or not queue.waiting:
                continue
            had_turn = job > runner.job and time.monotonic() - runner.joined_at > _TURN_SECONDS
            if not own or (had_turn and queue.waiting[0].number < own[0].number):
                return True
        return False

    def _dismiss(self, runner: ConnectedRunner) -> None:
        self._send(runner, Dismissal())
        del self._runners[runner.route], runner.queue.runners[runner.route]
        if runner in runner.queue.idle:
            runner.queue.idle.remove(runner)
        self.dismissed.add(runner.job)

    def _lose(self, runner: ConnectedRunner, why: str, is_verdict: bool) -> None:
        self._dismiss(runner)
        self.dismissed.discard(runner.job)
        again = []
        for call in runner.calls:
            call.losses += 1
            if len(runner.calls) == 1 and is_verdict:
                call.fail(CallError(f"the call did not finish, since {why}"))
            elif len(runner.calls) == 1 and call.losses - call.evictions > self._max_losses:
                call.fail(CallError(f"the call was lost {plural(call.losses, 'time')}, last since {why}"))
            else:
                again.append(call)
        runner.queue.put_back(again)
        if again:
            self.lost.append((runner.job, runner.attempt, again))

    def _fail_queued(self, queue: CallQueue, error: Callable[[], BaseException]) -> None:
        for _ in range(len(queue.waiting)):
            queue.waiting.popleft().fail(error())

    def _send(self, runner: ConnectedRunner, message: Bundle | Dismissal) -> bool:
        try:
            pieces: list[bytes | memoryview] = [runner.route, *frames(msgspec.msgpack.encode(message))]
            self._listener.socket.send_multipart(pieces, zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True


def _import_path(folder: bytes) -> list[bytes]:
    return [os.path.join(folder, os.fsencode(entry)) for entry in sys.path if isinstance(entry, str)]
