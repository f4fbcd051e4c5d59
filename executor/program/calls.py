"""Calls, from their queue through a runner to their future."""

import pickle
import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from pilotage.core.errors import PilotageError
from pilotage.executor.protocol import CallOutcome, CallResult, RunnerHello
from pilotage.inputs.options.job_options import JobOptions

_BUNDLE_SECONDS = 0.02
_BUNDLE_CALLS = 1000
_BUNDLE_BYTES = 2**20
_FIRST_GUESS = 0.1
_DECAY = 0.8
_KINDS = 1000


class CallError(PilotageError):
    """A call has no result of its own: it crashed, could not run, or its exception could not travel."""


class RemoteTraceback(Exception):
    """The `__cause__` of a call's exception, which shows where it was raised."""

    def __str__(self) -> str:
        return f"\n{self.args[0].rstrip()}"


class SubmittedCall:
    """The pickles of a function and of its arguments, with the future for their result."""

    __slots__ = ("arguments", "evictions", "function", "future", "is_claimed", "kind", "losses", "number")

    def __init__(self, number: int, kind: object, function: bytes, arguments: bytes) -> None:
        self.number, self.function, self.arguments = number, function, arguments
        self.kind = kind
        """Calls of one kind are expected to take about as long as each other."""
        self.future: Future[Any] = Future()
        self.is_claimed = False
        self.losses = self.evictions = 0
        """How often it has lost its runner, and how often that was only to free memory."""

    def claim(self) -> bool:
        """Past cancelling from now on. False if it was cancelled, and must be dropped."""
        self.is_claimed = self.is_claimed or self.future.set_running_or_notify_cancel()
        return self.is_claimed

    def settle(self, result: CallResult) -> None:
        try:
            value = (
                CallError(result.problem)
                if result.outcome is CallOutcome.FAILED
                else pickle.loads(result.value)
            )
        except Exception as why:
            what = f"raised {result.problem}" if result.problem else "returned a value"
            value = CallError(f"the call {what}, which cannot be unpickled here: {why!r}")
        else:
            if result.outcome is CallOutcome.RETURNED:
                self.future.set_result(value)
                return
        if result.traceback:
            value.__cause__ = RemoteTraceback(result.traceback)
        self.fail(value)

    def fail(self, error: BaseException) -> None:
        if self.claim():
            with suppress(InvalidStateError):
                self.future.set_exception(error)


class CallQueue:
    """The waiting calls with the same options, and the runners that serve them."""

    def __init__(self, options: JobOptions) -> None:
        self.options, self.resources = options, options.resources
        self.waiting: deque[SubmittedCall] = deque()
        """Any thread appends; only the dispatcher takes."""
        self.runners: dict[bytes, ConnectedRunner] = {}
        self.idle: deque[ConnectedRunner] = deque()
        self._durations: dict[object, float] = {}

    @property
    def demand(self) -> int:
        """How many runners could be busy."""
        return len(self.waiting) + len(self.runners) - len(self.idle)

    def learn(self, call: SubmittedCall, seconds: float) -> None:
        """One slow call ends bundling at once, and it takes many quick ones to bring it back."""
        if len(self._durations) > _KINDS:
            self._durations.clear()
        self._durations[call.kind] = max(seconds, self._durations.get(call.kind, _FIRST_GUESS) * _DECAY)

    def take_bundle(self) -> list[SubmittedCall]:
        """Several calls only where they are known to be quick, and never more than a fair share."""
        calls: list[SubmittedCall] = []
        most = min(-(-len(self.waiting) // len(self.runners)), _BUNDLE_CALLS)
        seconds, size, function = 0.0, 0, b""
        while self.waiting and len(calls) < most:
            call = self.waiting[0]
            # A call that was lost with its runner goes alone, so that it can be blamed if that recurs.
            seconds += _FIRST_GUESS if call.losses else self._durations.get(call.kind, _FIRST_GUESS)
            size += len(call.arguments) + (call.function != function) * len(call.function)
            if calls and (seconds > _BUNDLE_SECONDS or size > _BUNDLE_BYTES):
                break
            if self.waiting.popleft().claim():
                calls.append(call)
                function = call.function
            elif not calls:
                seconds, size = 0.0, 0
        return calls

    def put_back(self, calls: list[SubmittedCall]) -> None:
        self.waiting.extendleft(reversed(calls))


class ConnectedRunner:
    """A runner that has connected to the dispatcher, and the calls that it holds."""

    def __init__(self, route: bytes, hello: RunnerHello, queue: CallQueue) -> None:
        self.route, self.queue = route, queue
        self.job, self.attempt, self.pilot = hello.job, hello.attempt, hello.pilot
        self.calls: list[SubmittedCall] = []
        self.joined_at = self.idle_since = time.monotonic()
