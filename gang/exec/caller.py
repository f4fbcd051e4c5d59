"""The calling end of `pilotage exec`: runs a command in the place of a member of this process's gang."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import zmq
from msgspec import msgpack

from pilotage.core.errors import InputError, UnreachableError
from pilotage.core.process.signals import SignalInbox
from pilotage.core.protocol import wire
from pilotage.core.protocol.listener import Listener
from pilotage.core.protocol.requests import Execute
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.gang.exec import relay
from pilotage.gang.exec.relay import MESSAGES, StreamRelay, Ticket

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# Room for the heartbeats of a long silence, so that a full queue is never taken for a lost connection.
_QUEUE = 2000
_FIRST_REPEAT, _LONGEST_REPEAT, _UNTIL_STARTED = 2.0, 10.0, 0.25


AskMatcher = Callable[[Execute, Callable[[float], bool]], bool | UnreachableError]
"""Sends a request, and returns the answer, or else the error once the callback says to stop waiting."""


class ExecCaller:
    """Waits on `host` for a member to call back, and then has it run one command."""

    def __init__(self, role: str, rank: int, host: str | None) -> None:
        job, attempt = (os.environ.get(name, "") for name in ("PILOTAGE_JOB_ID", "PILOTAGE_ATTEMPT"))
        if not (job.isdecimal() and attempt.isdecimal() and "PILOTAGE_ROLE" in os.environ):
            raise InputError("`pilotage exec` works only inside a member of a gang")
        server, client = wire.Keys.generate(), wire.Keys.generate()
        self._listener = Listener(host, 0, server, client.public, _QUEUE)
        ticket = msgpack.encode(Ticket(self._listener.addresses, server.public, client))
        self._request = Execute(int(job), int(attempt), printable(role, 100), rank, ticket)
        self._member, self._route = f"{self._request.role} {rank}", b""

    def close(self) -> None:
        self._listener.close()

    def reach(self, ask: AskMatcher, timeout: float) -> None:
        """The member may not have started yet, and orders can be lost, so the request is repeated."""
        pause, why_not, deadline = _FIRST_REPEAT, "no time was given", time.monotonic() + timeout
        while not self._route:
            if time.monotonic() >= deadline:
                raise UnreachableError(
                    f"cannot reach {self._member} within {format_duration(timeout)}: {why_not}"
                )
            is_running = ask(self._request, lambda _: self._has_arrived(0) or time.monotonic() > deadline)
            if isinstance(is_running, UnreachableError):
                why_not = str(is_running)
                continue
            why_not = "it did not call back" if is_running else "it has not started"
            self._has_arrived(min(pause if is_running else _UNTIL_STARTED, deadline - time.monotonic()))
            pause = min(pause * 1.5, _LONGEST_REPEAT) if is_running else pause

    def run(self, argv: Sequence[bytes]) -> int:
        """Returns the command's exit code."""
        listener = self._listener
        streams = StreamRelay(partial(listener.send, self._route), {0: 0}, {1: 1, 2: 2}, _close_stream)
        try:
            with SignalInbox(_PASSED_ON) as signals:
                streams.send(relay.Start(list(argv)))
                while True:
                    streams.turn([listener.socket, listener.gate, signals.fileno()])
                    for number in signals.take():
                        streams.send(relay.Signal(number))
                    for message in self._receive():
                        streams.take(message)
                        if isinstance(message, relay.Exited):
                            listener.send(self._route, wire.encode(relay.HangUp()))
                            return message.code
        except UnreachableError as error:
            raise UnreachableError(f"lost {self._member} before the command ended: {error}") from None

    def _has_arrived(self, wait: float) -> bool:
        listener, until = self._listener, time.monotonic() + wait
        self._receive()
        while not self._route and (left := until - time.monotonic()) > 0:
            wire.poll([(listener.socket, zmq.POLLIN), (listener.gate, zmq.POLLIN)], left)
            self._receive()
        return bool(self._route)

    def _receive(self) -> list[relay.ExecMessage]:
        """Only the first process that connects is heard, so that the command runs once."""
        self._listener.check_keys()
        messages = []
        while received := self._listener.receive():
            route, frame = received
            self._route = self._route or route
            if route == self._route:
                messages.append(MESSAGES.decode(frame))
            else:
                self._listener.send(route, wire.encode(relay.HangUp()))
        return messages


def _close_stream(fd: int) -> None:
    """The other end of a pipe sees it closed, and the number stays taken. Stderr is kept for our errors."""
    if fd != 2:
        with suppress(OSError), open(os.devnull, "r+b") as null:
            os.dup2(null.fileno(), fd)
