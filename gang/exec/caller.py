"""The calling end of `pilotage exec`: runs a command in the place of a member of this process's gang."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import closing, suppress

import zmq
from msgspec import msgpack

from pilotage.connection.channel import Channel
from pilotage.connection.patience import SilenceError
from pilotage.core.errors import InputError, UnreachableError
from pilotage.core.payload.remote_shell import own_address
from pilotage.core.process.signals import SignalInbox
from pilotage.core.protocol import wire
from pilotage.core.protocol.listener import Listener
from pilotage.core.protocol.requests import Execute
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.gang.exec import relay
from pilotage.gang.exec.relay import MESSAGES, Relay, Ticket

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# Room for the beats of a long silence, so that a full queue is never taken for a lost connection.
_QUEUE = 2000
_FIRST_REPEAT, _LONGEST_REPEAT, _UNTIL_STARTED = 2.0, 10.0, 0.25


def execute(channel: Channel, role: str, rank: int, argv: Sequence[bytes], timeout: float) -> int:
    """Its exit code. `timeout` is for its start, since the member may not have started itself."""
    job, attempt = (os.environ.get(name, "") for name in ("PILOTAGE_JOB_ID", "PILOTAGE_ATTEMPT"))
    if not (job.isdecimal() and attempt.isdecimal() and "PILOTAGE_ROLE" in os.environ):
        raise InputError("`pilotage exec` works only inside a member of a gang")
    server, client, member = wire.Keys.generate(), wire.Keys.generate(), f"{printable(role, 100)} {rank}"
    access = channel.folder.read_access()
    host = own_address(access.addresses) if access else channel.settings.host
    with closing(Listener(host, 0, server, client.public, _QUEUE)) as listener:
        ticket = msgpack.encode(Ticket(listener.addresses, server.public, client))
        call = _Call(listener)
        request = Execute(int(job), int(attempt), printable(role, 100), rank, ticket)
        if why_not := call.summon(channel, request, time.monotonic() + timeout):
            raise UnreachableError(f"cannot reach {member} within {format_duration(timeout)}: {why_not}")
        channel.close()
        try:
            return call.converse(argv)
        except UnreachableError as error:
            raise UnreachableError(f"lost {member} before the command ended: {error}") from None


class _Call:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._route = b""

    def summon(self, channel: Channel, request: Execute, deadline: float) -> str | None:
        """Why no far end came, if none did. Orders can be lost, so it asks until one does."""
        pause, why_not = _FIRST_REPEAT, "no time was given"
        while not self._route and time.monotonic() < deadline:
            try:
                with channel.patience.until(lambda _: self._has_arrived(0) or time.monotonic() > deadline):
                    is_running = channel.call(request, bool)
            except SilenceError as error:
                why_not = str(error)
                continue
            why_not = "it did not call back" if is_running else "it has not started"
            self._has_arrived(min(pause if is_running else _UNTIL_STARTED, deadline - time.monotonic()))
            pause = min(pause * 1.5, _LONGEST_REPEAT) if is_running else pause
        return None if self._route else why_not

    def converse(self, argv: Sequence[bytes]) -> int:
        listener = self._listener
        streams = Relay(lambda frame: listener.send(self._route, frame), {0: 0}, {1: 1, 2: 2}, _let_go)
        with SignalInbox(_PASSED_ON) as signals:
            streams.send(relay.Start(list(argv)))
            while True:
                streams.turn([listener.socket, listener.gate, signals.fileno()])
                for number in signals.take():
                    streams.send(relay.Signal(number))
                for message in self._receive():
                    streams.take(message)
                    if isinstance(message, relay.Exited):
                        listener.send(self._route, wire.encode(relay.Dismiss()))
                        return message.code

    def _has_arrived(self, wait: float) -> bool:
        listener, until = self._listener, time.monotonic() + wait
        self._receive()
        while not self._route and (left := until - time.monotonic()) > 0:
            wire.poll([(listener.socket, zmq.POLLIN), (listener.gate, zmq.POLLIN)], left)
            self._receive()
        return bool(self._route)

    def _receive(self) -> list[relay.Message]:
        """From the first far end. Any other is dismissed, so the command runs once."""
        self._listener.check_keys()
        messages = []
        while received := self._listener.receive():
            route, frame = received
            self._route = self._route or route
            if route == self._route:
                messages.append(MESSAGES.decode(frame))
            else:
                self._listener.send(route, wire.encode(relay.Dismiss()))
        return messages


def _let_go(fd: int) -> None:
    """The other end of a pipe sees it closed, and the number stays taken. Stderr is kept for our errors."""
    if fd != 2:
        with suppress(OSError), open(os.devnull, "r+b") as null:
            os.dup2(null.fileno(), fd)
