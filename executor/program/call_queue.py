"""The calls that ask for the same resources, and the runners that have them."""

import time
from collections import deque

from pilotage.executor.program.calls import SubmittedCall
from pilotage.executor.protocol import RunnerHello
from pilotage.inputs.options.job_options import JobOptions

_BUNDLE_SECONDS = 0.02
_BUNDLE_CALLS = 1000
_BUNDLE_BYTES = 2**20
_FIRST_GUESS = 0.1
_DECAY = 0.8
_KINDS = 1000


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
