"""The matcher's socket, and a thread that answers on it while the main thread is held up.

Any call on the state folder can hang for minutes. The thread then tells pilots and clients why nothing
happens, and keeps what they send for the main thread. It never touches the folder, and acknowledges nothing.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
import zmq

from pilotage.core.protocol import requests, wire
from pilotage.core.protocol.listener import Listener
from pilotage.core.protocol.messages import Hello, Pause, Refusal, Report
from pilotage.core.protocol.requests import Answer, Call

_MESSAGES = wire.Decoder[Hello | Report | Call](Hello | Report | Call)
_LOOK_SECONDS = 0.25
_MISSED_LOOKS = 2
_REMINDER_SECONDS = 1.0
_LOGGED_AFTER_SECONDS = 5.0
_KEPT_FOR_EACH_PEER = 4
_ATTACHED = msgspec.Raw(msgspec.msgpack.encode(requests.AttachAnswer(False, [])))


class Standby:
    def __init__(
        self,
        listener: Listener,
        log: logging.Logger,
        folder: str,
        pause: Callable[[str, Report | None], Pause],
    ) -> None:
        """`pause` is called from the thread, so it may use memory only."""
        self._listener, self._log, self._folder, self._pause = listener, log, folder, pause
        self.outage: str | None = None
        """Set by the main thread while it waits for I/O errors to pass."""
        self._lock = threading.RLock()
        self._visits = 0
        """How often the main thread has used the socket."""
        self._calls: dict[bytes, dict[int, Call]] = {}
        self._kept: dict[bytes, deque[Hello | Report]] = {}
        self._closed = threading.Event()
        self._main_clock = time.pthread_getcpuclockid(threading.get_ident())

    # For the main thread.

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, name="standby", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._closed.set()
            thread.join()

    def wait(self, descriptor: int, seconds: float) -> bool:
        """Until there is a message. Returns whether `descriptor` became readable."""
        with self._lock:
            ready = self._poll(0 if self._kept else seconds, descriptor)
            self._visits += 1
        return descriptor in ready

    def receive(self, seconds: float, most_calls: int) -> Iterator[tuple[bytes, Hello | Report]]:
        """What pilots have sent. The calls that come meanwhile are added to `calls`."""
        with self._lock:
            kept, self._kept = self._kept, {}
        yield from ((route, message) for route, messages in kept.items() for message in messages)
        enough = time.monotonic() + seconds
        while most_calls and time.monotonic() < enough:
            with self._lock:
                self._visits += 1
                if (received := self._read()) is None:
                    return
            route, message = received
            if isinstance(message, Hello | Report):
                yield route, message
            else:
                most_calls -= 1

    def calls(self) -> list[tuple[bytes, Call]]:
        """Those that are not `done`, each peer's in order."""
        with self._lock:
            return [(route, call) for route, calls in self._calls.items() for call in calls.values()]

    def done(self, route: bytes, call: Call) -> None:
        with self._lock:
            calls = self._calls.get(route, {})
            calls.pop(call.id, None)
            if not calls:
                self._calls.pop(route, None)

    def send(self, route: bytes, message: object) -> bool:
        """False only if it is too large. What a slow peer misses, it asks for again."""
        try:
            frame = wire.encode(message)
        except wire.ProtocolError as error:
            self._log.error("%s", error)
            return False
        with self._lock:
            self._visits += 1
            self._listener.send(route, frame)
        return True

    # For either thread.

    def remind_callers(self, reason: str) -> None:
        """Of a caller that has left, only a cancel is kept: its jobs may have been stopped already."""
        with self._lock:
            frame = wire.encode(self._pause(reason, None))
            for route in [route for route in self._calls if not self._listener.send(route, frame)]:
                for call in list(self._calls[route].values()):
                    if not isinstance(call.request, requests.Cancel | requests.Detach):
                        self.done(route, call)

    def _poll(self, seconds: float, *descriptors: int) -> dict[wire.Socket | int, int]:
        listener = self._listener
        sources: list[wire.Socket | int] = [listener.socket, listener.gate, *descriptors]
        ready = wire.poll([(source, zmq.POLLIN) for source in sources], seconds)
        if listener.gate in ready:
            listener.check_keys()
        return ready

    def _read(self) -> tuple[bytes, Hello | Report | Call | None] | None:
        if (received := self._listener.receive()) is None:
            return None
        route, frame = received
        try:
            message = _MESSAGES.decode(frame)
        except wire.ProtocolError as error:
            self._listener.send(route, wire.encode(Refusal(str(error))))
            return route, None
        if isinstance(message, Call):
            self._calls.setdefault(route, {})[message.id] = message
        return route, message

    # The thread.

    def _watch(self) -> None:
        # It counts its own looks, not seconds, since a matcher that was suspended was not held up.
        seen, missed = self._visits, 0
        while not self._closed.wait(_LOOK_SECONDS):
            with self._lock:
                seen, missed = self._visits, missed + 1 if seen == self._visits else 0
            if missed >= _MISSED_LOOKS:
                self._stand_in(seen)

    def _stand_in(self, visits: int) -> None:
        began = remind_at = time.monotonic()
        used, reason, logged = time.clock_gettime(self._main_clock), "the matcher is busy", False
        while self._visits == visits and not self._closed.wait(0.02):
            with self._lock:
                if self._visits != visits:
                    break
                if (now := time.monotonic()) >= remind_at:
                    used, before = time.clock_gettime(self._main_clock), used
                    hangs = f"the state folder {self._folder} hangs"
                    reason = self.outage or (hangs if used - before < 0.05 else "the matcher is busy")
                    remind_at = now + _REMINDER_SECONDS
                    self.remind_callers(reason)
                self._poll(0)
                while time.monotonic() < now + _LOOK_SECONDS and (received := self._read()):
                    self._put_off(*received, reason)
            if not (logged or self.outage) and now - began > _LOGGED_AFTER_SECONDS:
                self._log.error("%s; pilots and commands are told to wait", reason)
                logged = True
        if logged:
            self._log.info("going on after %.0fs", time.monotonic() - began)

    def _put_off(self, route: bytes, message: Hello | Report | Call | None, reason: str) -> None:
        reply: object
        if isinstance(message, Call):
            if len(calls := self._calls[route]) > _KEPT_FOR_EACH_PEER:
                del calls[next(iter(calls))]
            # A command attaches before it can cancel. That stores nothing, so it need not wait.
            attaches = isinstance(message.request, requests.Attach) and not message.request.is_run
            reply = Answer(message.id, _ATTACHED) if attaches else self._pause(reason, None)
        elif message is not None:
            self._kept.setdefault(route, deque(maxlen=_KEPT_FOR_EACH_PEER)).append(message)
            reply = self._pause(reason, message if isinstance(message, Report) else None)
        else:
            return
        self._listener.send(route, wire.encode(reply))
