"""The simulated time: what is due when, the one source of chance, and the story so far."""

import heapq
import logging
import traceback
from collections import Counter
from collections.abc import Callable
from itertools import count
from random import Random
from typing import Any

EPOCH = 1_800_000_000.0
"""The true time of day when a simulation begins."""


class Violation(BaseException):
    """A broken rule. It is no Exception, so that the code under test cannot catch it."""


def require(holds: object, rule: str, detail: object) -> None:
    if not holds:
        raise Violation(f"{rule}: {detail}")


class Timeline:
    """Runs actions in the order of their times. An action that blocks calls `run_until` itself."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.now = 0.0
        self.reached = Counter[str]()
        """How often each fault and each rare situation came about."""
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._story: list[tuple[float, str]] = []

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + max(seconds, 0.0), next(self._order), action))

    def run_until(self, end: float, is_done: Callable[[], object] = bool) -> None:
        while self._due and self._due[0][0] <= end:
            self.now, _, action = heapq.heappop(self._due)
            action()
            if is_done():
                return
        self.now = max(self.now, end)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def tell(self, line: str) -> None:
        self._story.append((self.now, line))

    def reach(self, situation: str, detail: object = "") -> None:
        self.reached[situation] += 1
        self.tell(f"* {situation}: {detail}".removesuffix(": "))

    def story(self) -> list[str]:
        return [f"{at:8.3f}  {line}" for at, line in self._story]


class StoryLog(logging.Logger):
    """Puts a process's log in the story. A logged exception fails the seed, since the loop would go on."""

    def __init__(self, name: str, timeline: Timeline) -> None:
        super().__init__(name)
        self._timeline = timeline

    def _log(self, level: int, msg: object, args: Any, exc_info: Any = None, *_: Any, **__: Any) -> None:
        if exc_info:
            raise Violation(f"no crash: {traceback.format_exc()}")
        self._timeline.tell(f"{self.name}: {str(msg) % args}")
