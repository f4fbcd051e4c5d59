"""What every backend provides. A call that asks the batch system blocks until it answers, or raises."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pilotage.core.errors import UnreachableError

if TYPE_CHECKING:  # Every MPI rank imports this module, and needs none of these.
    from pilotage.core.model.fleets import FleetSpec
    from pilotage.core.model.resources import Resources


class BackendError(UnreachableError):
    """The batch system gave no usable answer. It may still have done what it was asked."""


class BackendRefusal(BackendError):
    """The batch system has certainly not done what it was asked."""


class ListedState(Enum):
    """Where an allocation is in its life. An ENDING one has been told to end, and still has processes."""

    PENDING = auto()
    RUNNING = auto()
    ENDING = auto()
    ENDED = auto()


class ListedAllocation(NamedTuple):
    """One line of a scheduler's queue."""

    id: str
    name: str
    nodes: int
    state: ListedState
    reason: str = ""
    """Why it is pending or how it ended, in the batch system's words. It is only for people to read."""


class Scheduler(Protocol):
    """Asks for a fleet's allocations, follows them and cancels them. Calls may raise BackendError."""

    def try_out(self, spec: FleetSpec) -> Resources:
        """What a node is likely to offer. Queues nothing, and raises InputError if the fleet is invalid."""

    def submit(self, spec: FleetSpec, nodes: int) -> str:
        """Queues an allocation named `spec.job_name` that runs `spec.script` once, and returns its ID."""

    def query_key(self, spec: FleetSpec) -> Hashable:
        """Fleets with equal keys can be listed together."""

    def list_allocations(self, specs: Sequence[FleetSpec]) -> list[ListedAllocation]:
        """Those that have these fleets' names, whoever submitted them. Ended ones stay listed for a while."""

    def has_stopped(self, spec: FleetSpec, allocation_id: str, nodes: int) -> bool:
        """Whether its processes are known to be gone from all the `nodes` that it began with."""

    def cancel(self, spec: FleetSpec, allocation_ids: Sequence[str], only_pending: bool = False) -> None:
        """With no IDs, it cancels all of the fleet's allocations. It never touches another fleet's."""


class Backend(Protocol):
    """One batch system. Its folder has a `backend.py` that defines `BACKEND`."""

    title: str
    """What messages call it."""

    def scheduler(self) -> Scheduler: ...
