"""A bare peer of a test's own matcher, for saying what no client would."""

import time

import msgspec

from commands import PATIENCE
from pilotage.core.protocol import requests, wire
from pilotage.core.protocol.messages import Refusal, ToPilot
from pilotage.store.folder import StateFolder

_REPLIES = wire.Decoder(ToPilot | requests.Answer)


class Peer:
    def __init__(self, state):
        self.access = access = StateFolder(state).read_access()
        self.link = wire.Link(access.addresses, access.server.public, access.client)
        assert self.link.is_connected(PATIENCE)
        (self.socket,) = self.link.sockets
        self.socket.sndtimeo = PATIENCE * 250  # With its matcher dead, a send would block for ever.
        self.heard = []
        """What came besides answers to `ask`."""
        self._calls = 10**6

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.link.close()

    def send(self, message):
        self.socket.send(message if isinstance(message, bytes) else wire.encode(message))

    def ask(self, request, is_alive=lambda: True):
        """The answer's body, or the Refusal. All that was sent before has been dealt with by then."""
        self._calls += 1
        self.send(requests.Call(self._calls, request))
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and is_alive():
            if (frame := self.link.receive(0.2)) is None:
                continue
            reply = _REPLIES.decode(frame)
            if getattr(reply, "call", None) == self._calls:
                return reply if isinstance(reply, Refusal) else msgspec.msgpack.decode(reply.body)
            self.heard.append(reply)
        raise AssertionError("the matcher did not answer")
