"""A thread that answers on the matcher's socket while the main thread is held up.

Any call on the state folder can hang for minutes. The thread then tells pilots and clients why nothing
happens, and keeps what they send for the main thread. It never touches the folder, and acknowledges nothing.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from pilotage.core.process.clock import Clock
from pilotage.core.protocol import requests, wire
from pilotage.core.protocol.messages import Hello, Pause, Report
from pilotage.core.protocol.requests import Answer, Call
from pilotage.matcher.events.types import ReportInPause
from pilotage.matcher.server.inbox import Inbox
from pilotage.matcher.server.persistence import Persistence

LOOK_SECONDS = 0.25
_MISSED_LOOKS = 2
_ANSWER_SECONDS = 0.02
_REMINDER_SECONDS = 1.0
_LOGGED_AFTER_SECONDS = 5.0
_BUSY = "the matcher is busy"
_ATTACHED = msgspec.Raw(msgspec.msgpack.encode(requests.AttachAnswer(False, [])))


class Standby:
    """Tells pilots and clients to wait. It reads only memory, so either thread may use it."""

    def __init__(self, inbox: Inbox, state: Persistence, clock: Clock, log: logging.Logger) -> None:
        self._inbox, self._state, self._clock, self._log = inbox, state, clock, log
        self.outage: str | None = None
        """Set by the main thread while it waits for I/O errors to pass."""
        self._visits = self._missed = 0
        self._began = self._remind_at = self._cpu_used = 0.0
        self._reason, self._is_logged = _BUSY, False
        self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())

    @contextmanager
    def running(self) -> Iterator[None]:
        closed = threading.Event()

        def watch() -> None:
            seconds = LOOK_SECONDS
            while not closed.wait(seconds):
                seconds = self.look()

        thread = threading.Thread(target=watch, name="standby", daemon=True)
        thread.start()
        try:
            yield
        finally:
            closed.set()
            thread.join()

    def look(self) -> float:
        """Answer for the main thread if it is held up. Returns the seconds until the next look."""
        with self._inbox.lock:
            now, visits = self._clock.monotonic(), self._inbox.visits
            # It counts its own looks, not seconds, since a matcher that was suspended was not held up.
            self._visits, self._missed = visits, self._missed + 1 if self._visits == visits else 0
            if self._missed == _MISSED_LOOKS:
                self._began = self._remind_at = now
                self._cpu_used = self._clock.clock_gettime(self._cpu_clock)
            elif self._missed > _MISSED_LOOKS:
                self._stand_in(now)
            elif self._is_logged:
                self._log.info("going on after %.0fs", now - self._began)
                self._is_logged = False
        return LOOK_SECONDS if self._missed < _MISSED_LOOKS else _ANSWER_SECONDS

    def pause(self, reason: str, message: Hello | Report | Call) -> Pause:
        """The answer to a message that cannot be dealt with now. It keeps a pilot's lease alive."""
        if not isinstance(message, Report):
            return Pause(reason)
        machine, waiting = self._state.machine, (call.request for _, call in self._inbox.calls())
        # If such a cancel is never stored, its jobs wait again at no cost.
        selectors = [each.selector for each in waiting if isinstance(each, requests.Cancel)]
        return machine.handle(ReportInPause(message, reason, selectors), self._clock.time())

    def remind_callers(self, reason: str) -> None:
        """Of a caller that has left, only a cancel is kept: its jobs may have been stopped already."""
        inbox, frame = self._inbox, wire.encode(Pause(reason))
        with inbox.lock:
            calls = inbox.calls()
            gone = {route for route in dict(calls) if not inbox.transport.send(route, frame)}
            for route, call in calls:
                if route in gone and not isinstance(call.request, requests.Cancel | requests.Detach):
                    inbox.done(route, call)

    def _stand_in(self, now: float) -> None:
        inbox = self._inbox
        if now >= self._remind_at:
            self._cpu_used, before = self._clock.clock_gettime(self._cpu_clock), self._cpu_used
            hangs = f"the state folder {self._state.storage.folder} hangs"
            self._reason = self.outage or (hangs if self._cpu_used - before < 0.05 else _BUSY)
            self._remind_at = now + _REMINDER_SECONDS
            self.remind_callers(self._reason)
        inbox.transport.wait(0)
        while self._clock.monotonic() < now + LOOK_SECONDS and (received := inbox.receive_for_later()):
            route, message = received
            if message is not None:
                inbox.transport.send(route, wire.encode(self._reply(message)))
        if not (self._is_logged or self.outage) and now - self._began > _LOGGED_AFTER_SECONDS:
            self._log.error("%s; pilots and commands are told to wait", self._reason)
            self._is_logged = True

    def _reply(self, message: Hello | Report | Call) -> Answer | Pause:
        match message:
            # A command attaches before it can cancel. That stores nothing, so it need not wait.
            case Call(request=requests.Attach(is_run=False)):
                return Answer(message.id, _ATTACHED)
        return self.pause(self._reason, message)
