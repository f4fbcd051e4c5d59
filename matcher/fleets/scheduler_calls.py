"""The calls that fleets make to their schedulers, as values, and the thread that makes them."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from queue import SimpleQueue

from msgspec import Struct

from pilotage.backends import scheduler_named
from pilotage.backends.interface import BackendError, BackendRefusal, ListedAllocation, ListedState, Scheduler
from pilotage.core.model.fleets import FleetSpec

SchedulerLookup = Callable[[str], Scheduler]


class SubmitAllocation(Struct, frozen=True):
    fleet: int
    spec: FleetSpec
    nodes: int


class CancelAllocations(Struct, frozen=True):
    fleet: int
    spec: FleetSpec
    ids: list[str]


class ListAllocations(Struct, frozen=True):
    specs: dict[int, FleetSpec]
    with_pilots: dict[str, int]
    """The allocations that have a pilot, and how many nodes each was submitted with."""


SchedulerCall = SubmitAllocation | CancelAllocations | ListAllocations


class SchedulerReply(Struct, frozen=True):
    """What came of one call."""

    call: SchedulerCall
    submitted: str | None = None
    listed: list[ListedAllocation] = []
    stopped: list[ListedAllocation] = []
    """The allocations with a pilot of which no process is left."""
    errors: dict[int, str] = {}
    """By fleet."""
    in_doubt: bool = False
    """The scheduler may have done it although the call failed."""


def carry_out(call: SchedulerCall, lookup: SchedulerLookup = scheduler_named) -> SchedulerReply:
    """Never raises: a fleet waits for the reply, and would ask nothing more without one."""
    try:
        match call:
            case SubmitAllocation(spec=spec):
                return SchedulerReply(call, submitted=lookup(spec.backend).submit(spec, call.nodes))
            case CancelAllocations(spec=spec):
                lookup(spec.backend).cancel(spec, call.ids)
                return SchedulerReply(call)
            case ListAllocations():
                return _list(call, lookup)
    except Exception as error:
        is_foreseen = isinstance(error, BackendError | ValueError)
        text = str(error) if is_foreseen else f"could not ask the scheduler ({error!r})"
        errors = dict.fromkeys(call.specs if isinstance(call, ListAllocations) else [call.fleet], text)
        return SchedulerReply(call, errors=errors, in_doubt=not isinstance(error, BackendRefusal))


def _list(call: ListAllocations, lookup: SchedulerLookup) -> SchedulerReply:
    """Fleets share a query where they can, and a query that fails concerns only its own fleets."""
    queries: dict[tuple[str, Hashable], dict[int, FleetSpec]] = {}
    for fleet, spec in call.specs.items():
        queries.setdefault((spec.backend, lookup(spec.backend).query_key(spec)), {})[fleet] = spec
    reply = SchedulerReply(call)
    for (backend, _), fleets in queries.items():
        scheduler, specs = lookup(backend), list(fleets.values())
        try:
            listed = scheduler.list_allocations(specs)
        except BackendError as error:
            reply.errors.update(dict.fromkeys(fleets, str(error)))
            continue
        reply.listed.extend(listed)
        for each in listed:
            nodes = call.with_pilots.get(each.id)
            if nodes and each.state is ListedState.ENDED and scheduler.has_stopped(specs[0], each.id, nodes):
                reply.stopped.append(each)
    return reply


class SchedulerThread:
    """Makes the calls one at a time and in order. They can hang, and the matcher's loop must not wait."""

    def __init__(self, lookup: SchedulerLookup = scheduler_named) -> None:
        self._lookup = lookup
        self._calls: SimpleQueue[SchedulerCall] = SimpleQueue()
        self._replies: deque[SchedulerReply] = deque()
        self._thread = threading.Thread(target=self._serve, name="scheduler", daemon=True)

    def send(self, call: SchedulerCall) -> None:
        if not self._thread.is_alive():
            self._thread.start()
        self._calls.put(call)

    def replies(self) -> Iterator[SchedulerReply]:
        while self._replies:
            yield self._replies.popleft()

    def _serve(self) -> None:
        while True:
            self._replies.append(carry_out(self._calls.get(), self._lookup))
