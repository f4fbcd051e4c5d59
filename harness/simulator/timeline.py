"""The fake clock: what is due when, the one source of chance, and the story so far."""

import heapq
from collections.abc import Callable
from itertools import count
from random import Random

EPOCH = 1_800_000_000.0
"""The true time of day when a simulation begins."""


class Timeline:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.now = 0.0
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._story: list[tuple[float, str]] = []

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + max(seconds, 0.0), next(self._order), action))

    def run_until(self, end: float) -> None:
        while self._due and self._due[0][0] <= end:
            self.now, _, action = heapq.heappop(self._due)
            action()
        self.now = end

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def tell(self, line: str) -> None:
        self._story.append((self.now, line))

    def story(self) -> list[str]:
        return [f"{at:8.3f}  {line}" for at, line in self._story]
