"""Feeds runners, settles futures, and decides when a runner should leave. All on one thread."""

import codecs
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import zmq

from pilotage.core.protocol.listener import Listener
from pilotage.core.units import plural
from pilotage.executor.connection import frames
from pilotage.executor.program.call_queue import Lane, Seat
from pilotage.executor.program.calls import Call, CallError
from pilotage.executor.protocol import Bundle, Dismissal, Hello, Report

_TURN_SECONDS = 5.0
"""A busy runner gives way to other needs only after this, since starting one is not free."""
_MESSAGES = msgspec.msgpack.Decoder(Hello | Report)


class Outlook(NamedTuple):
    """What the matcher last said of the room for runners."""

    wanting: dict[Lane, int]
    """Lanes with a runner that waits for room, and the ID of the first such."""
    draining: set[str]


class Dispatcher:
    def __init__(self, listener: Listener, max_losses: int, idle_timeout: float) -> None:
        self._listener, self._max_losses, self._idle_timeout = listener, max_losses, idle_timeout
        self.lanes: list[Lane] = []
        self.hired: dict[int, Lane] = {}
        """By job, for as long as it may call back."""
        self.outlook = Outlook({}, set())
        self.dismissed: set[int] = set()
        self._seats: dict[bytes, Seat] = {}
        self._early: dict[bytes, Hello] = {}
        self._has_joined: set[int] = set()
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]

    @property
    def has_work(self) -> bool:
        return any(lane.demand for lane in self.lanes)

    def read(self) -> None:
        for _ in range(len(self._seats) + 1):
            try:
                route, *pieces = self._listener.socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return
            message = _MESSAGES.decode(b"".join(pieces))
            if isinstance(message, Hello):
                self._early[route] = message
            elif seat := self._seats.get(route):
                self._hear(seat, message)

    def feed(self) -> None:
        # A runner can be quicker than the answer that names its job.
        for route, hello in list(self._early.items()):
            if lane := self.hired.get(hello.job):
                del self._early[route]
                self._seat(Seat(route, hello, lane))
        for lane in self.lanes:
            while lane.queue and lane.queue[0].future.cancelled():
                lane.queue.popleft().claim()
            while lane.idle and lane.queue:
                if self._should_give_way(seat := lane.idle[-1]):
                    self._dismiss(seat)
                elif calls := lane.take_bundle():
                    self._give(lane.idle.pop(), calls)

    def retire_idle(self) -> None:
        now = time.monotonic()
        for seat in [seat for lane in self.lanes if not lane.queue for seat in lane.idle]:
            if now - seat.idle_since > self._idle_timeout or self._should_give_way(seat):
                self._dismiss(seat)

    def requeued(self, jobs: set[int], as_of: float) -> None:
        """These jobs were waiting for a pilot at some time after `as_of`."""
        for seat in list(self._seats.values()):
            if seat.job in jobs and seat.joined_at < as_of:
                self._lose(seat, f"its pilot {seat.pilot} was lost or stopped", is_verdict=False)

    def ended(self, job: int, reason: str, is_verdict: bool, is_last: bool) -> None:
        """`is_verdict`: it ended for what it ran, or by request. `is_last`: its lane has no other runner."""
        lane = self.hired.pop(job)
        for seat in [seat for seat in lane.runners.values() if seat.job == job]:
            self._lose(seat, f"its runner on {seat.pilot} ended: {reason}", is_verdict)
        if job not in self._has_joined and is_last and not lane.runners:
            self._fail_queued(lane, lambda: CallError(f"no runner could start for the call: {reason}"))
        self._has_joined.discard(job)
        self.dismissed.discard(job)

    def cancel_queued(self) -> None:
        for lane in self.lanes:
            calls = [lane.queue.popleft() for _ in range(len(lane.queue))]
            for call in calls:
                call.future.cancel()
            lane.put_back([call for call in calls if call.claim()])

    def close(self, error: Callable[[], BaseException]) -> None:
        """Dismiss every runner, and fail whatever is left."""
        for seat in list(self._seats.values()):
            self._dismiss(seat)
            seat.lane.put_back(seat.calls)
        for lane in self.lanes:
            self._fail_queued(lane, error)

    def _seat(self, seat: Seat) -> None:
        for earlier in [other for other in seat.lane.runners.values() if other.job == seat.job]:
            self._lose(earlier, f"its pilot {earlier.pilot} was lost or stopped", is_verdict=False)
        self._seats[seat.route] = seat.lane.runners[seat.route] = seat
        seat.lane.idle.append(seat)
        self._has_joined.add(seat.job)
        self.dismissed.discard(seat.job)

    def _hear(self, seat: Seat, report: Report) -> None:
        for stream, decoder, data in zip(
            (sys.stdout, sys.stderr), self._decoders, (report.stdout, report.stderr), strict=True
        ):
            if data:
                with suppress(OSError, ValueError, AttributeError):
                    stream.write(decoder.decode(data))
                    stream.flush()
        held, done, kept = seat.calls, len(report.results), len(seat.calls) - report.given_back
        for call, result in zip(held, report.results, strict=False):
            seat.lane.learn(call, result.seconds)
            call.settle(result)
        seat.lane.put_back(held[kept:])
        seat.calls = held[done:kept]
        if held and not seat.calls:
            seat.idle_since = time.monotonic()
            seat.lane.idle.append(seat)

    def _give(self, seat: Seat, calls: list[Call]) -> None:
        pickles, function = [], b""
        for call in calls:
            pickles.append((b"" if call.function == function else call.function, call.arguments))
            function = call.function
        seat.calls = calls
        if not self._send(seat, Bundle(pickles, _import_path(seat.lane.options.folder))):
            seat.lane.put_back(calls)
            self._dismiss(seat)

    def _should_give_way(self, seat: Seat) -> bool:
        """For a runner that holds no call. Between lanes, the one with the oldest call goes first."""
        if seat.pilot in self.outlook.draining:
            return True
        own = seat.lane.queue
        for lane, job in self.outlook.wanting.items():
            if lane is seat.lane or not lane.queue:
                continue
            had_turn = job > seat.job and time.monotonic() - seat.joined_at > _TURN_SECONDS
            if not own or (had_turn and lane.queue[0].number < own[0].number):
                return True
        return False

    def _dismiss(self, seat: Seat) -> None:
        self._send(seat, Dismissal())
        del self._seats[seat.route], seat.lane.runners[seat.route]
        if seat in seat.lane.idle:
            seat.lane.idle.remove(seat)
        self.dismissed.add(seat.job)

    def _lose(self, seat: Seat, why: str, is_verdict: bool) -> None:
        self._dismiss(seat)
        self.dismissed.discard(seat.job)
        again = []
        for call in seat.calls:
            call.losses += 1
            if len(seat.calls) == 1 and is_verdict:
                call.fail(CallError(f"the call did not finish, since {why}"))
            elif len(seat.calls) == 1 and call.losses > self._max_losses:
                call.fail(CallError(f"the call was lost {plural(call.losses, 'time')}, last since {why}"))
            else:
                again.append(call)
        seat.lane.put_back(again)

    def _fail_queued(self, lane: Lane, error: Callable[[], BaseException]) -> None:
        for _ in range(len(lane.queue)):
            lane.queue.popleft().fail(error())

    def _send(self, seat: Seat, message: Bundle | Dismissal) -> bool:
        try:
            pieces: list[bytes | memoryview] = [seat.route, *frames(msgspec.msgpack.encode(message))]
            self._listener.socket.send_multipart(pieces, zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True


def _import_path(folder: bytes) -> list[bytes]:
    return [os.path.join(folder, os.fsencode(entry)) for entry in sys.path if isinstance(entry, str)]
