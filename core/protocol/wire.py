"""The wire: one frame per message, a greeting line that names the protocol, then MessagePack."""

import math
import re
import struct
import time
from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec
import zmq
from zmq.utils import z85

from pilotage.core.errors import PilotageError
from pilotage.core.text import printable

PROTOCOL = 1
GREETING = b"pilotage/%d\n" % PROTOCOL
MAX_MESSAGE_BYTES = 64 * 2**20

Socket = zmq.Socket[bytes]
T = TypeVar("T")
_encoder = msgspec.msgpack.Encoder()


class ProtocolError(PilotageError):
    """A message that is malformed, too large, or of another version."""


def encode(message: object) -> bytes:
    frame = GREETING + _encoder.encode(message)
    # The receiver would drop the connection without a word.
    if len(frame) > MAX_MESSAGE_BYTES - 1024:
        raise ProtocolError(f"a message of {len(frame):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}")
    return frame


class Decoder(Generic[T]):
    def __init__(self, kind: object) -> None:
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(kind)

    def decode(self, frame: bytes) -> T:
        if not frame.startswith(GREETING):
            if version := re.match(rb"pilotage/([0-9]{1,9})\n", frame):
                raise ProtocolError(
                    f"protocol version {int(version[1])} is not spoken here, only version {PROTOCOL}: "
                    "use the same release of Pilotage on both sides"
                )
            raise ProtocolError("a message does not begin with Pilotage's greeting")
        try:
            return self._decoder.decode(memoryview(frame)[len(GREETING) :])
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError, TypeError) as error:
            raise ProtocolError(f"malformed message: {printable(str(error), 200)}") from None


def poll(sources: Sequence[tuple[Socket | int, int]], seconds: float) -> dict[Socket | int, int]:
    """Those of some sockets and descriptors that are ready, after waiting no less than asked for one."""
    return dict(zmq.zmq_poll(sources, math.ceil(max(seconds, 0) * 1000)))


class Keys(msgspec.Struct, frozen=True):
    """A CURVE pair, in Z85."""

    public: str
    secret: str

    def __post_init__(self) -> None:
        for key in (self.public, self.secret):
            try:
                is_key = len(z85.decode(key.encode())) == 32
            except (KeyError, struct.error):
                is_key = False
            if not is_key:
                raise ValueError("not a key")

    @classmethod
    def generate(cls) -> "Keys":
        public, secret = zmq.curve_keypair()
        return cls(public.decode(), secret.decode())


class Link:
    """A connection to whichever of the matcher's addresses completes a handshake first."""

    def __init__(self, addresses: Sequence[str], server_key: str, keys: Keys) -> None:
        self.sockets: list[Socket] = []
        for address in addresses:
            socket: Socket = zmq.Context.instance().socket(zmq.DEALER)
            socket.curve_serverkey = server_key.encode()
            socket.curve_publickey = keys.public.encode()
            socket.curve_secretkey = keys.secret.encode()
            socket.immediate = 1  # Writable only while connected, so nothing piles up for a dead matcher.
            socket.linger = 0
            socket.maxmsgsize = MAX_MESSAGE_BYTES
            socket.connect_timeout = 3000
            socket.reconnect_ivl_max = 1000
            socket.ipv6 = "[" in address
            try:
                socket.connect(address)
            except zmq.ZMQError:
                socket.close()
            else:
                self.sockets.append(socket)

    def is_connected(self, wait: float = 0) -> bool:
        if not self.sockets:
            time.sleep(wait)
            return False
        ready = poll([(socket, zmq.POLLOUT) for socket in self.sockets], wait)
        if ready and len(self.sockets) > 1:
            winner = next(socket for socket in self.sockets if socket in ready)
            self.sockets.remove(winner)
            self.close()
            self.sockets = [winner]
        return bool(ready)

    def send(self, frame: bytes) -> bool:
        if len(self.sockets) != 1 and not self.is_connected():
            return False
        try:
            self.sockets[0].send(frame, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self, wait: float = 0) -> bytes | None:
        if len(self.sockets) != 1 or not poll([(self.sockets[0], zmq.POLLIN)], wait):
            return None
        try:
            return self.sockets[0].recv(zmq.NOBLOCK)
        except zmq.Again:  # The connection has broken since, and took its unread messages along.
            return None

    def close(self) -> None:
        for socket in self.sockets:
            socket.close()
        self.sockets = []
