"""`pilotage exec`: what the caller and the remote side say to each other, and how they carry three streams.

Each side sends a few pieces of a stream and then waits until they are written, so a slow reader slows the
writer and nothing piles up. A connection that breaks is not resumed, since bytes may be lost with it.
"""

import os
import select
import time
from collections import deque
from collections.abc import Callable, Mapping

import zmq
from msgspec import Struct

from pilotage.core.errors import UnreachableError
from pilotage.core.protocol import wire

BEAT_SECONDS = 1.0
SILENCE_SECONDS = 120.0
_PIECE, _WINDOW = 65536, 4


class Ticket(Struct, frozen=True):
    """What the remote process needs to connect to its caller."""

    addresses: list[str]
    server: str
    client: wire.Keys


class Arrived(Struct, tag=True):
    """A remote process has connected. A repeated request may bring several, and only the first is used."""


class Start(Struct, tag=True):
    argv: list[bytes]


class HangUp(Struct, tag="Dismiss"):
    """The caller needs this connection no longer."""


class Chunk(Struct, tag="Data"):
    stream: int
    data: bytes
    """Empty at the end of the stream."""


class Written(Struct, tag=True):
    """One chunk has been written, so another may be sent."""

    stream: int


class Unwanted(Struct, tag=True):
    """The stream's reader has gone."""

    stream: int


class Signal(Struct, tag=True):
    number: int


class Exited(Struct, tag=True):
    """Sent once all output is written."""

    code: int


class Heartbeat(Struct, tag="Beat"):
    """Each side sends one a second, so that silence means a lost connection."""


ExecMessage = Arrived | Start | HangUp | Chunk | Written | Unwanted | Signal | Exited | Heartbeat
MESSAGES = wire.Decoder[ExecMessage](ExecMessage)


class StreamRelay:
    """Carries streams from `sources` to the other side, and from there to `sinks`. Both are descriptors."""

    def __init__(
        self,
        send: Callable[[bytes], bool],
        sources: Mapping[int, int],
        sinks: Mapping[int, int],
        close: Callable[[int], object],
    ) -> None:
        self._send, self._close = send, close
        self._sources, self._sinks = dict(sources), dict(sinks)
        self._unwritten = dict.fromkeys(sources, 0)
        self._backlog: dict[int, deque[memoryview]] = {stream: deque() for stream in sinks}
        self._beat_at, self._silent_beats = 0.0, 0

    @property
    def is_drained(self) -> bool:
        """The sources have ended, and the other side has written all of them."""
        return not self._sources and not any(self._unwritten.values())

    def send(self, message: ExecMessage) -> None:
        if not self._send(wire.encode(message)):
            raise UnreachableError("the connection was lost")

    def take(self, message: ExecMessage) -> None:
        self._silent_beats = 0
        match message:
            case Chunk(stream, data) if stream in self._sinks:
                self._backlog[stream].append(memoryview(data))
            case Written(stream) if self._unwritten.get(stream):
                self._unwritten[stream] -= 1
            case Unwanted(stream):
                self._unwritten[stream] = 0
                if stream in self._sources:
                    self._close(self._sources.pop(stream))

    def turn(self, others: list[wire.Socket | int]) -> None:
        """Wait until a stream or one of `others` is ready, and move what can be moved."""
        readable = {stream: fd for stream, fd in self._sources.items() if self._unwritten[stream] < _WINDOW}
        writable = {stream: fd for stream, fd in self._sinks.items() if self._backlog[stream]}
        awaited = [(each, zmq.POLLIN.value) for each in [*others, *readable.values()]]
        ready = wire.poll(awaited + [(fd, zmq.POLLOUT.value) for fd in writable.values()], BEAT_SECONDS)
        for stream, fd in readable.items():
            if fd in ready:
                self._read(stream, fd)
        for stream, fd in writable.items():
            if fd in ready:
                self._write(stream, fd)
        self._send_heartbeat()

    def _read(self, stream: int, fd: int) -> None:
        try:
            data = os.read(fd, _PIECE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._unwritten[stream] += 1
        self.send(Chunk(stream, data))
        if not data:
            self._close(self._sources.pop(stream))

    def _write(self, stream: int, fd: int) -> None:
        backlog = self._backlog[stream]
        if backlog[0]:
            try:
                # A larger write might block, and a descriptor that others share must stay blocking.
                backlog[0] = backlog[0][os.write(fd, backlog[0][: select.PIPE_BUF]) :]
            except BlockingIOError:
                return
            except OSError:
                self._close(self._sinks.pop(stream))
                self.send(Unwanted(stream))
                return
        else:
            self._close(self._sinks.pop(stream))
        if not backlog[0]:
            backlog.popleft()
            self.send(Written(stream))

    def _send_heartbeat(self) -> None:
        # Heartbeats are counted, not seconds, so that our own suspension is not the other side's silence.
        if time.monotonic() >= self._beat_at:
            self._beat_at = time.monotonic() + BEAT_SECONDS
            self._silent_beats += 1
            if self._silent_beats * BEAT_SECONDS > SILENCE_SECONDS:
                raise UnreachableError(f"nothing was heard for {SILENCE_SECONDS:g}s")
            self.send(Heartbeat())
