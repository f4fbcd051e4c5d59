"""The calls that ask for the same resources, and the runners that have them."""

import time
from collections import deque

from pilotage.executor.program.calls import Call
from pilotage.executor.protocol import Hello
from pilotage.inputs.options.job_options import JobOptions

_BUNDLE_SECONDS = 0.02
_BUNDLE_CALLS = 1000
_BUNDLE_BYTES = 2**20
_FIRST_GUESS = 0.1
_DECAY = 0.8
_KINDS = 1000


class Lane:
    def __init__(self, options: JobOptions) -> None:
        self.options, self.resources = options, options.resources
        self.queue: deque[Call] = deque()
        """Any thread appends; only the dispatcher takes."""
        self.runners: dict[bytes, Seat] = {}
        self.idle: deque[Seat] = deque()
        self._paces: dict[object, float] = {}

    @property
    def demand(self) -> int:
        """How many runners could be busy."""
        return len(self.queue) + len(self.runners) - len(self.idle)

    def learn(self, call: Call, seconds: float) -> None:
        """One slow call ends bundling at once, and it takes many quick ones to bring it back."""
        if len(self._paces) > _KINDS:
            self._paces.clear()
        self._paces[call.kind] = max(seconds, self._paces.get(call.kind, _FIRST_GUESS) * _DECAY)

    def take_bundle(self) -> list[Call]:
        """Several calls only where they are known to be quick, and never more than a fair share."""
        calls: list[Call] = []
        most = min(-(-len(self.queue) // len(self.runners)), _BUNDLE_CALLS)
        seconds, size, function = 0.0, 0, b""
        while self.queue and len(calls) < most:
            call = self.queue[0]
            # A call that was lost with its runner goes alone, so that it can be blamed if that recurs.
            seconds += _FIRST_GUESS if call.losses else self._paces.get(call.kind, _FIRST_GUESS)
            size += len(call.arguments) + (call.function != function) * len(call.function)
            if calls and (seconds > _BUNDLE_SECONDS or size > _BUNDLE_BYTES):
                break
            if self.queue.popleft().claim():
                calls.append(call)
                function = call.function
            elif not calls:
                seconds, size = 0.0, 0
        return calls

    def put_back(self, calls: list[Call]) -> None:
        self.queue.extendleft(reversed(calls))


class Seat:
    """A runner that has called back."""

    def __init__(self, route: bytes, hello: Hello, lane: Lane) -> None:
        self.route, self.lane = route, lane
        self.job, self.attempt, self.pilot = hello.job, hello.attempt, hello.pilot
        self.calls: list[Call] = []
        self.joined_at = self.idle_since = time.monotonic()
