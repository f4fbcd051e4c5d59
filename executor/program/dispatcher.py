"""Feeds runners, settles futures, and decides when a runner should leave. All on one thread."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import zmq

from pilotage.core.errors import CallError, PilotageError
from pilotage.core.protocol.listener import Listener
from pilotage.core.units import plural
from pilotage.executor.connection import frames
from pilotage.executor.program.blocked import BlockedCalls
from pilotage.executor.program.calls import CallFuture, CallQueue, ConnectedRunner, SubmittedCall
from pilotage.executor.program.output import OutputRelay
from pilotage.executor.program.packing import for_sending
from pilotage.executor.program.surroundings import Surroundings
from pilotage.executor.program.transfers import BlobTransfers
from pilotage.executor.protocol import (
    BlobsFreed,
    BlobWanted,
    Bundle,
    BundledCall,
    CallOutcome,
    Dismissal,
    KillOrder,
    PieceWanted,
    RunnerHello,
    RunnerReport,
)

_TURN_SECONDS = 5.0
"""A busy runner gives way to other needs only after this, since starting one is not free."""
_MESSAGES = msgspec.msgpack.Decoder(RunnerHello | RunnerReport | BlobWanted | PieceWanted)


class RoomReport(NamedTuple):
    """What the matcher last said of the room for runners."""

    wanting: dict[CallQueue, int]
    """The queues with a runner job that waits for room, each with the ID of its first."""
    draining: set[str]


class RunnerRules(NamedTuple):
    """What holds for all of an executor's runners and interpreters."""

    max_workers: int | None
    calls_per_interpreter: int | None
    idle_timeout: float
    max_losses: int


class Dispatcher:
    """Hands queued calls to connected runners, and takes their results."""

    def __init__(
        self, listener: Listener, rules: RunnerRules, blocked: BlockedCalls, surroundings: Surroundings
    ) -> None:
        self._listener, self._rules = listener, rules
        self._blocked, self._surroundings = blocked, surroundings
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
        self._output, self._transfers = OutputRelay(), BlobTransfers()

    @property
    def has_work(self) -> bool:
        return bool(self._blocked) or any(queue.demand for queue in self.queues)

    def read(self) -> None:
        for _ in range(len(self._runners) + 1):
            try:
                route, *pieces = self._listener.socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return
            message = _MESSAGES.decode(b"".join(pieces))
            if isinstance(message, RunnerHello):
                self._early[route] = message
            elif (runner := self._runners.get(route)) is None:
                continue
            elif isinstance(message, RunnerReport):
                self._take_report(runner, message)
            else:
                self._send(runner, self._transfers.answer(runner, message))

    def feed(self) -> None:
        # A runner can be quicker than the answer that names its job.
        for route, hello in list(self._early.items()):
            if queue := self.submitted.get(hello.job):
                del self._early[route]
                self._register(ConnectedRunner(route, hello, queue))
        wanting = [queue for queue in self.queues if queue.waiting]
        for queue in sorted(wanting, key=lambda queue: queue.waiting[0].number):
            while queue.waiting and queue.waiting[0].future.cancelled():
                queue.waiting.popleft().claim()
            while queue.idle and queue.waiting and self._may_start_more():
                if self._should_give_way(runner := queue.idle[-1]):
                    self._dismiss(runner)
                elif calls := queue.take_bundle():
                    self._give(queue.idle.pop(), calls)

    def retire_idle(self) -> None:
        now = time.monotonic()
        for runner in [runner for queue in self.queues if not queue.waiting for runner in queue.idle]:
            if now - runner.idle_since > self._rules.idle_timeout or self._should_give_way(runner):
                self._dismiss(runner)

    def free_blobs(self) -> None:
        for runner, blobs in self._transfers.take_freed().items():
            self._send(runner, BlobsFreed(blobs))

    def kill(self, future: CallFuture) -> None:
        queue = future.queue
        for runner in queue.runners.values():
            for call in runner.calls:
                if call.future is future:
                    self._send(runner, KillOrder(call.number))
                    return
        for call in list(queue.waiting):  # It was handed back, and has yet to be given out again.
            if call.future is future:
                queue.waiting.remove(call)
                call.fail()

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
        for call in self._blocked.take_all():
            call.future.cancel()
            call.claim()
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
        for call in self._blocked.take_all():
            call.fail(error())

    def _register(self, runner: ConnectedRunner) -> None:
        for earlier in [other for other in runner.queue.runners.values() if other.job == runner.job]:
            self._lose(earlier, f"its pilot {earlier.pilot} was lost or stopped", is_verdict=False)
        self._runners[runner.route] = runner.queue.runners[runner.route] = runner
        runner.queue.idle.append(runner)
        self._has_joined.add(runner.job)
        self.dismissed.discard(runner.job)

    def _take_report(self, runner: ConnectedRunner, report: RunnerReport) -> None:
        self._output.pass_on(report)
        self._surroundings.note_imports(report.imported, runner.given_at)
        if report.initializer_failure:
            raise PilotageError(f"the initializer failed on {runner.pilot}: {report.initializer_failure}")
        held, done, kept = runner.calls, len(report.results), len(runner.calls) - report.given_back
        again = []
        for call, result in zip(held, report.results, strict=False):
            runner.queue.learn(call, result.seconds)
            if result.outcome is not CallOutcome.RETURNED and call.spend_retry():
                again.append(call)
            else:
                call.settle(result)
        runner.queue.put_back(again + held[kept:])
        runner.calls = held[done:kept]
        if held and not runner.calls:
            runner.idle_since, runner.blobs = time.monotonic(), {}
            runner.queue.idle.append(runner)

    def _give(self, runner: ConnectedRunner, calls: list[SubmittedCall]) -> None:
        bundled, blobs, last = [], runner.blobs, None
        for call in calls:
            function = None if call.function == last else for_sending(call.function, blobs)
            arguments, last = for_sending(call.arguments, blobs), call.function
            bundled.append(BundledCall(call.number, function, arguments, call.terms.time_limit))
        packed = calls[0].terms.initializer
        initializer = None if packed is None else for_sending(packed, blobs)
        sizes = {number: blob.size for number, blob in blobs.items()}
        runner.calls, runner.given_at = calls, time.time()
        if not self._send(runner, Bundle(bundled, calls[0].terms.context, initializer, sizes)):
            runner.queue.put_back(calls)
            self._dismiss(runner)

    def _may_start_more(self) -> bool:
        most = self._rules.max_workers
        return most is None or sum(queue.busy for queue in self.queues) < most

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
        self._transfers.forget(runner)

    def _lose(self, runner: ConnectedRunner, why: str, is_verdict: bool) -> None:
        self._dismiss(runner)
        self.dismissed.discard(runner.job)
        again = []
        for call in runner.calls:
            call.is_suspect = True
            if not is_verdict:  # A verdict spends a retry, of the call that is found to have caused it.
                call.losses += 1
            if len(runner.calls) == 1 and is_verdict and not call.spend_retry():
                call.fail(CallError(f"the call did not finish, since {why}"))
            elif (
                len(runner.calls) == 1
                and not is_verdict
                and call.losses - call.evictions > self._rules.max_losses
            ):
                call.fail(CallError(f"the call was lost {plural(call.losses, 'time')}, last since {why}"))
            else:
                again.append(call)
        runner.queue.put_back(again)
        if again and not is_verdict:
            self.lost.append((runner.job, runner.attempt, again))

    def _fail_queued(self, queue: CallQueue, error: Callable[[], BaseException]) -> None:
        for _ in range(len(queue.waiting)):
            queue.waiting.popleft().fail(error())

    def _send(self, runner: ConnectedRunner, message: msgspec.Struct) -> bool:
        try:
            pieces: list[bytes | memoryview] = [runner.route, *frames(msgspec.msgpack.encode(message))]
            self._listener.socket.send_multipart(pieces, zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True
