"""Allocations: those that fleets asked for, and those that only their pilots tell of."""

import shlex
from collections import defaultdict

from msgspec import Struct, structs

from pilotage.client import Client
from pilotage.core.text import printable
from pilotage.fleets import list_fleets
from pilotage.records import PilotRecord


class Fleet(Struct, frozen=True):
    id: int
    state: str
    reason: str
    arguments: str


class Allocation(Struct, frozen=True):
    id: str
    fleet: int | None
    nodes: int
    state: str
    reason: str | None
    submitted_at: float | None
    started_at: float | None
    ended_at: float | None


def read_fleets(client: Client, pilots: list[PilotRecord]) -> tuple[list[Fleet], list[Allocation]]:
    fleets, asked_for = _as_fleets_tell(client)
    by_id = {each.id: each for each in (*_as_pilots_tell(pilots), *asked_for)}
    return fleets, sorted(by_id.values(), key=lambda each: each.submitted_at or each.started_at or 0)


def _as_fleets_tell(client: Client) -> tuple[list[Fleet], list[Allocation]]:
    records = list_fleets(client)
    fleets = [
        Fleet(each.id, each.state, each.reason, printable(shlex.join(each.sbatch_args))) for each in records
    ]
    return fleets, [
        Allocation(fleet=fleet.id, **structs.asdict(each)) for fleet in records for each in fleet.allocations
    ]


def _as_pilots_tell(pilots: list[PilotRecord]) -> list[Allocation]:
    crews = defaultdict(list)
    for pilot in pilots:
        if pilot.allocation is not None:
            crews[pilot.allocation].append(pilot)
    found = []
    for job, crew in crews.items():
        ends = [pilot.ended_at for pilot in crew if pilot.ended_at is not None]
        is_over = len(ends) == len(crew)
        found.append(
            Allocation(
                id=job,
                fleet=None,
                nodes=len({pilot.name for pilot in crew}),
                state="ended" if is_over else "running",
                reason=crew[-1].reason if is_over else None,
                submitted_at=None,
                started_at=min(pilot.joined_at for pilot in crew),
                ended_at=max(ends) if is_over else None,
            )
        )
    return found
