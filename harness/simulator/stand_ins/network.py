"""Carries encoded messages, and drops, doubles, delays or cuts them off."""

from collections.abc import Callable

from pilotage.core.protocol import wire
from pilotage.harness.simulator.timeline import Timeline

_LATENCY = 0.002


class Network:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.drops = self.doubles = self.delays = 0.0
        """The chance of each, for every message."""
        self.longest_delay = 0.0
        self.cuts: dict[tuple[str, bool], float] = {}
        """Until when nothing passes, by pilot and by whether it is on the way to the matcher."""

    def send(self, pilot: str, upward: bool, message: object, deliver: Callable[[bytes], None]) -> None:
        timeline = self._timeline
        if timeline.now < self.cuts.get((pilot, upward), 0.0) or timeline.chance(self.drops):
            return
        frame = wire.encode(message)
        for _ in range(1 + timeline.chance(self.doubles)):
            delay = timeline.random.uniform(0, self.longest_delay) if timeline.chance(self.delays) else 0.0
            timeline.after(_LATENCY + delay, lambda: deliver(frame))

    def heal(self) -> None:
        self.drops = self.doubles = self.delays = 0.0
