"""Stand-ins for `Listener` and `wire.Link`, on a network that drops, doubles, delays and cuts off."""

from collections import deque
from collections.abc import Callable
from functools import partial

from pilotage.core.protocol import wire
from pilotage.harness.simulator.timeline import Timeline

_LATENCY = 0.002


class Network:
    """Carries frames between the one listener and the links."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.listener: FakeListener | None = None
        self.links: dict[bytes, FakeLink] = {}
        """By route."""
        self.drops = self.doubles = self.delays = 0.0
        """The chance of each, for every frame of a pilot's link."""
        self.longest_delay = 0.0
        self.cuts: dict[tuple[str, bool], float] = {}
        """Until when nothing passes, by peer and by whether the frame is on its way to the matcher."""

    def carry(self, link: "FakeLink", upward: bool, deliver: Callable[[], object]) -> None:
        timeline = self._timeline
        if timeline.now < self.cuts.get((link.peer, upward), 0.0):
            return
        # A client's calls have no serials, and rely on TCP's order. They are lost only with a connection.
        if not link.is_pilot:
            if not timeline.chance(self.drops / 5):
                timeline.after(_LATENCY, deliver)
        elif not timeline.chance(self.drops):
            for _ in range(1 + timeline.chance(self.doubles)):
                delay = timeline.random.uniform(0, self.longest_delay) if timeline.chance(self.delays) else 0
                timeline.after(_LATENCY + delay, deliver)

    def heal(self) -> None:
        self.drops = self.doubles = self.delays = 0.0


class FakeListener:
    """The matcher's end of the network."""

    def __init__(self, network: Network, on_frame: Callable[[], object]) -> None:
        self._network, self._on_frame = network, on_frame
        self.frames: deque[tuple[bytes, bytes]] = deque()
        network.listener = self

    def arrive(self, route: bytes, frame: bytes) -> None:
        self.frames.append((route, frame))
        self._on_frame()

    def wait(self, seconds: float, *descriptors: int) -> bool:
        """Returns at once, since the timeline does the waiting."""
        return False

    def receive(self) -> tuple[bytes, bytes] | None:
        return self.frames.popleft() if self.frames else None

    def send(self, route: bytes, frame: bytes) -> bool:
        link = self._network.links.get(route)
        if link is None or link.is_closed:
            return False
        self._network.carry(link, False, partial(link.arrive, frame))
        return True

    def close(self) -> None:
        self._network.listener = None


class FakeLink:
    """A pilot's or a client's end of the network."""

    def __init__(self, network: Network, peer: str, is_pilot: bool, on_frame: Callable[[], object]) -> None:
        self._network, self.peer, self.is_pilot, self._on_frame = network, peer, is_pilot, on_frame
        self._route = b"%d" % len(network.links)
        self._frames: deque[bytes] = deque()
        self.sockets: list[wire.Socket] = []
        self.is_closed = False
        network.links[self._route] = self

    def arrive(self, frame: bytes) -> None:
        if not self.is_closed:
            self._frames.append(frame)
            self._on_frame()

    def is_connected(self) -> bool:
        return self._network.listener is not None and not self.is_closed

    def send(self, frame: bytes) -> bool:
        if self.is_connected():
            self._network.carry(self, True, partial(self._deliver, frame))
        return self.is_connected()

    def receive(self) -> bytes | None:
        return self._frames.popleft() if self._frames else None

    def close(self) -> None:
        self.is_closed = True

    def _deliver(self, frame: bytes) -> None:
        if self._network.listener is not None:
            self._network.listener.arrive(self._route, frame)
