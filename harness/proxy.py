"""A proxy on loopback between one pilot and the matcher. It holds the keys, so it can pick messages."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import zmq
from msgspec import structs

from pilotage.core.protocol import wire
from pilotage.core.protocol.listener import LOOPBACK, Listener
from pilotage.core.protocol.messages import FromPilot, Orders, Report, ToPilot
from pilotage.store.folder import Access, StateFolder, write_json

Content = Literal["grant", "result", "acknowledgement"]
MessageFault = Literal["lost", "doubled", "reordered"]

_MESSAGES = wire.Decoder[FromPilot | ToPilot](FromPilot | ToPilot)


class MessageProxy:
    """Loses, doubles or reorders chosen messages, or cuts all off. It runs until its process ends."""

    def __init__(self, real: StateFolder, access: Access, path: Path) -> None:
        self.is_cut = False
        self.plan: tuple[Content, MessageFault] | None = None
        """Happens to the next message with that content, and is then cleared."""
        self.pilot_is_clear = False
        """Its last report was a full one, with no attempt held and no result unacknowledged."""
        self.folder = StateFolder(path)
        """The state folder as the pilot is to see it."""
        self._listener = Listener(LOOPBACK, 0, access.server, access.client.public)
        self._link = wire.Link(access.addresses, access.server.public, access.client)
        self._route = b""
        self._held: dict[bool, Callable[[], object]] = {}
        path.mkdir()
        for shared in (real.output, real.spool, real.logs, real.leases):
            (path / shared.name).symlink_to(shared)
        write_json(self.folder.access, structs.replace(access, addresses=self._listener.addresses))
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        listener, link = self._listener, self._link
        while True:
            wire.poll([(each, zmq.POLLIN) for each in (listener.gate, listener.socket, *link.sockets)], 1)
            listener.check_keys()
            while received := listener.receive():
                self._route = received[0]
                self._carry(received[1], link.send)
            while frame := link.receive():
                self._carry(frame, partial(listener.send, self._route))

    def _carry(self, frame: bytes, send: Callable[[bytes], object]) -> None:
        if self.is_cut:
            return
        message, fault = _MESSAGES.decode(frame), None
        if isinstance(message, Report):
            self.pilot_is_clear = message.held == [] and not message.results
        if self.plan is not None and _has(message, self.plan[0]):
            fault, self.plan = self.plan[1], None
        upwards = isinstance(message, FromPilot)
        if fault == "reordered":
            self._held[upwards] = partial(send, frame)
        elif fault != "lost":
            for _ in range(2 if fault == "doubled" else 1):
                send(frame)
            if overtaken := self._held.pop(upwards, None):
                overtaken()


def _has(message: FromPilot | ToPilot, content: Content) -> bool:
    if content == "result":
        return isinstance(message, Report) and bool(message.results)
    return isinstance(message, Orders) and bool(message.grants if content == "grant" else message.acks)
