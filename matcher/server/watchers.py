"""The clients that wait for jobs to end."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import UNFINISHED
from pilotage.core.protocol.requests import Watch
from pilotage.matcher.state.jobs import Jobs


class _Watcher(NamedTuple):
    """One client's unanswered `Watch`."""

    call: int
    watch: Watch
    due: float
    unfinished: int = 0
    """One of the watched jobs. While it is unfinished, the others need no look."""


class Watchers:
    """Each client's newest `Watch`, until its jobs are final or its wait is over."""

    def __init__(self) -> None:
        self._by_route: dict[bytes, _Watcher] = {}

    def __bool__(self) -> bool:
        return bool(self._by_route)

    def add(self, route: bytes, call: int, watch: Watch, now: float) -> None:
        self._by_route[route] = _Watcher(call, watch, now + watch.wait)

    def next_deadline(self) -> float:
        return min([math.inf, *(watcher.due for watcher in self._by_route.values())])

    def take_due(self, jobs: Jobs, now: float) -> Iterator[tuple[bytes, int, Watch]]:
        for route, watcher in list(self._by_route.items()):
            if now < watcher.due:
                if jobs.state(watcher.unfinished) in UNFINISHED:
                    continue
                if unfinished := jobs.having(IdSet(watcher.watch.ids), UNFINISHED):
                    self._by_route[route] = watcher._replace(unfinished=unfinished.last())
                    continue
            del self._by_route[route]
            yield route, watcher.call, watcher.watch
