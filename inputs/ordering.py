"""Putting things after what they depend on, with no recursion."""

from collections.abc import Sequence
from heapq import heappop, heappush


class CycleError(Exception):
    def __init__(self, cycle: list[int]) -> None:
        super().__init__(cycle)
        self.cycle = cycle
        """Each waits for the next, and the last for the first."""


def dependency_order(waits_for: Sequence[Sequence[int]]) -> list[int]:
    """Positions, each after those that it waits for, and otherwise as written."""
    followers: list[list[int]] = [[] for _ in waits_for]
    for position, earlier in enumerate(waits_for):
        for other in earlier:
            followers[other].append(position)
    missing = [len(earlier) for earlier in waits_for]
    ready = [position for position, count in enumerate(missing) if not count]
    order = []
    while ready:
        order.append(position := heappop(ready))
        for follower in followers[position]:
            missing[follower] -= 1
            if not missing[follower]:
                heappush(ready, follower)
    if len(order) < len(waits_for):
        raise CycleError(_cycle(waits_for, missing))
    return order


def _cycle(waits_for: Sequence[Sequence[int]], missing: list[int]) -> list[int]:
    # Whatever was left out waits for another that was, so the walk must meet itself.
    position = next(position for position, count in enumerate(missing) if count)
    steps: dict[int, int] = {}
    while position not in steps:
        steps[position] = len(steps)
        position = next(other for other in waits_for[position] if missing[other])
    return list(steps)[steps[position] :]
