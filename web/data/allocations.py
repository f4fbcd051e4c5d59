"""Allocations: those that fleets asked for, and those that are known only from their pilots."""

import shlex
from collections import defaultdict

from msgspec import Struct, structs

from pilotage.client import Client
from pilotage.core.text import printable
from pilotage.fleets import list_fleets
from pilotage.records import PilotRecord


class FleetEntry(Struct, frozen=True):
    """A row of the table of fleets."""

    id: int
    state: str
    reason: str
    arguments: str


class AllocationEntry(Struct, frozen=True):
    """A row of the table of allocations. `fleet` is None if no fleet asked for it."""

    id: str
    fleet: int | None
    nodes: int
    state: str
    reason: str | None
    submitted_at: float | None
    started_at: float | None
    ended_at: float | None


def read_fleets(client: Client, pilots: list[PilotRecord]) -> tuple[list[FleetEntry], list[AllocationEntry]]:
    records = list_fleets(client)
    fleets = [
        FleetEntry(each.id, each.state, each.reason, printable(shlex.join(each.sbatch_args)))
        for each in records
    ]
    asked_for = [
        AllocationEntry(fleet=fleet.id, **structs.asdict(each))
        for fleet in records
        for each in fleet.allocations
    ]
    by_id = {each.id: each for each in (*_from_pilots(pilots), *asked_for)}
    return fleets, sorted(by_id.values(), key=lambda each: each.submitted_at or each.started_at or 0)


def _from_pilots(pilots: list[PilotRecord]) -> list[AllocationEntry]:
    by_allocation = defaultdict(list)
    for pilot in pilots:
        if pilot.allocation is not None:
            by_allocation[pilot.allocation].append(pilot)
    found = []
    for job, members in by_allocation.items():
        ends = [pilot.ended_at for pilot in members if pilot.ended_at is not None]
        is_over = len(ends) == len(members)
        found.append(
            AllocationEntry(
                id=job,
                fleet=None,
                nodes=len({pilot.name for pilot in members}),
                state="ended" if is_over else "running",
                reason=members[-1].reason if is_over else None,
                submitted_at=None,
                started_at=min(pilot.joined_at for pilot in members),
                ended_at=max(ends) if is_over else None,
            )
        )
    return found
