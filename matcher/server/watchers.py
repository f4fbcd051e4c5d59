"""The clients that wait for jobs to end, or for jobs and pilots to change."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import UNFINISHED, State
from pilotage.core.protocol.requests import Revision, Watch, WatchRevision
from pilotage.matcher.machine import Matcher
from pilotage.matcher.state.jobs import Jobs

_WAITING = frozenset({State.WAITING})


class _Watcher(NamedTuple):
    """One client's unanswered watch."""

    call: int
    watch: Watch | WatchRevision
    due: float
    unfinished: int = 0
    """One of the watched jobs. While it is unfinished, the others need no look."""


class Watchers:
    """Each client's newest watch, until what it waits for has happened or its wait is over."""

    def __init__(self) -> None:
        self._by_route: dict[bytes, _Watcher] = {}

    def __bool__(self) -> bool:
        return bool(self._by_route)

    def add(self, route: bytes, call: int, watch: Watch | WatchRevision, now: float) -> None:
        self._by_route[route] = _Watcher(call, watch, now + watch.wait)

    def next_deadline(self) -> float:
        return min([math.inf, *(watcher.due for watcher in self._by_route.values())])

    def take_answers(self, machine: Matcher, now: float) -> Iterator[tuple[bytes, int, object]]:
        for route, watcher in list(self._by_route.items()):
            watch = watcher.watch
            if isinstance(watch, WatchRevision):
                revision = _revision(machine, IdSet(watch.ids))
                if now >= watcher.due or revision != watch.seen:
                    del self._by_route[route]
                    yield route, watcher.call, revision
            elif now >= watcher.due or self._have_all_ended(route, machine.jobs):
                del self._by_route[route]
                yield route, watcher.call, machine.queries.answer(watch)

    def _have_all_ended(self, route: bytes, jobs: Jobs) -> bool:
        watcher = self._by_route[route]
        if jobs.state(watcher.unfinished) in UNFINISHED:
            return False
        if unfinished := jobs.having(IdSet(watcher.watch.ids), UNFINISHED):
            self._by_route[route] = watcher._replace(unfinished=unfinished.last())
        return not unfinished


def _revision(machine: Matcher, ids: IdSet) -> Revision:
    waiting, unfinished = (machine.jobs.having(ids, states).spans() for states in (_WAITING, UNFINISHED))
    return Revision(machine.pilots.revision, hash((tuple(ids.spans()), tuple(waiting), tuple(unfinished))))
