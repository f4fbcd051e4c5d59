"""Calls, from their queue through a runner to their future."""

import pickle
import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.msgpack import encode

from pilotage.core.errors import CallError
from pilotage.core.pickling import Raised
from pilotage.executor.program.blobs import Blob
from pilotage.executor.program.packing import LARGE_BYTES, Packed, for_sending, from_pickle
from pilotage.executor.program.runner_spec import RunnerSpec
from pilotage.executor.protocol import CallContext, CallOutcome, CallResult, RunnerHello

_BUNDLE_SECONDS = 0.02
_BUNDLE_CALLS = 1000
_FIRST_GUESS = 0.1
_DECAY = 0.8
_KINDS = 1000


class PackedFunction(NamedTuple):
    kind: object
    """Calls of one kind are expected to take about as long as each other."""
    packed: Packed


class CallTerms(NamedTuple):
    """Where and how a call runs. Calls that are submitted alike share one."""

    queue: "CallQueue"
    context: CallContext
    time_limit: float | None
    retries: int
    initializer: Packed | None = None


class CallFuture(Future[Any]):
    """A future that knows its queue, so that its call can be found and killed."""

    is_killed = is_awaited = False
    packed: Packed | None = None
    """While its callbacks run: its result as it came, for the calls that await it."""

    def __init__(self, queue: "CallQueue") -> None:
        super().__init__()
        self.queue = queue


class SubmittedCall:
    """The pickles of a function and of its arguments, with the future for their result."""

    __slots__ = (
        "arguments",
        "evictions",
        "failures",
        "function",
        "future",
        "is_claimed",
        "is_suspect",
        "kind",
        "losses",
        "number",
        "terms",
    )

    def __init__(self, number: int, function: PackedFunction, arguments: Packed, terms: CallTerms) -> None:
        self.number, self.arguments, self.terms = number, arguments, terms
        self.kind, self.function = function
        self.future = CallFuture(terms.queue)
        self.is_claimed = self.is_suspect = False
        self.failures = 0
        self.losses = self.evictions = 0
        """How often its runner was taken from it, and how often that was only to free memory."""

    def claim(self) -> bool:
        """Past cancelling from now on. False if it was cancelled, and must be dropped."""
        self.is_claimed = self.is_claimed or self.future.set_running_or_notify_cancel()
        return self.is_claimed

    def spend_retry(self) -> bool:
        """Count a failure. True if the call may run again."""
        self.failures += 1
        return self.failures <= self.terms.retries

    def settle(self, result: CallResult) -> None:
        future = self.future
        if result.outcome is not CallOutcome.RETURNED or future.is_killed:
            self.fail(Raised(result.value, result.traceback, result.problem).error())
            return
        try:
            value = pickle.loads(result.value)
        except Exception as why:
            self.fail(CallError(f"the call returned a value, which cannot be unpickled here: {why!r}"))
            return
        future.packed = from_pickle(result.value) if future.is_awaited else None
        future.set_result(value)
        future.packed = None

    def fail(self, error: BaseException | None = None) -> None:
        """A call that was killed fails for that reason, whatever else became of it."""
        if self.claim():
            with suppress(InvalidStateError):
                self.future.set_exception(
                    CallError("the call was killed") if self.future.is_killed else error
                )


class CallQueue:
    """The waiting calls that need the same runners, and the runners that serve them."""

    def __init__(self, spec: RunnerSpec, calls_per_interpreter: int | None) -> None:
        self.spec, self.resources = spec, spec.options.resources
        self._most_in_a_bundle = min(calls_per_interpreter or _BUNDLE_CALLS, _BUNDLE_CALLS)
        self.waiting: deque[SubmittedCall] = deque()
        """Any thread appends; only the dispatcher takes."""
        self.runners: dict[bytes, ConnectedRunner] = {}
        self.idle: deque[ConnectedRunner] = deque()
        self._durations: dict[object, float] = {}

    @property
    def busy(self) -> int:
        return len(self.runners) - len(self.idle)

    @property
    def demand(self) -> int:
        """How many runners could be busy."""
        return len(self.waiting) + self.busy

    def learn(self, call: SubmittedCall, seconds: float) -> None:
        """One slow call ends bundling at once, and it takes many quick ones to bring it back."""
        if len(self._durations) > _KINDS:
            self._durations.clear()
        self._durations[call.kind] = max(seconds, self._durations.get(call.kind, _FIRST_GUESS) * _DECAY)

    def take_bundle(self) -> list[SubmittedCall]:
        """Several calls only where they are known to be quick, and never more than a fair share."""
        calls: list[SubmittedCall] = []
        most = min(-(-len(self.waiting) // len(self.runners)), self._most_in_a_bundle)
        seconds, size, blobs = 0.0, 0, dict[int, Blob]()
        while self.waiting and len(calls) < most:
            call = self.waiting[0]
            # A call that was lost with its runner goes alone, so that it can be blamed if that recurs.
            seconds += _FIRST_GUESS if call.is_suspect else self._durations.get(call.kind, _FIRST_GUESS)
            known = len(blobs)
            size += _size(call.arguments, blobs)
            if not calls or call.function != calls[-1].function:
                size += _size(call.function, blobs)
            is_full = seconds > _BUNDLE_SECONDS or size > LARGE_BYTES or len(blobs) > known
            if calls and (is_full or call.terms.context is not calls[0].terms.context):
                break
            if self.waiting.popleft().claim():
                calls.append(call)
            elif not calls:
                seconds, size = 0.0, 0
        return calls

    def put_back(self, calls: list[SubmittedCall]) -> None:
        for call in reversed(calls):
            if call.future.is_killed:
                call.fail()
            else:
                self.waiting.appendleft(call)


class ConnectedRunner:
    """A runner that has connected to the dispatcher, and the calls that it holds."""

    def __init__(self, route: bytes, hello: RunnerHello, queue: CallQueue) -> None:
        self.route, self.queue = route, queue
        self.job, self.attempt, self.pilot = hello.job, hello.attempt, hello.pilot
        self.calls: list[SubmittedCall] = []
        self.blobs: dict[int, Blob] = {}
        """The blobs that its bundle needs."""
        self.joined_at = self.idle_since = time.monotonic()
        self.given_at = 0.0


def _size(packed: Packed, blobs: dict[int, Blob]) -> int:
    """The bytes that `packed` adds to a bundle. Its blobs do not count, and are added to `blobs`."""
    return len(packed) if isinstance(packed, bytes) else len(encode(for_sending(packed, blobs)))
