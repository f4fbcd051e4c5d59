"""Answers to a client's questions: the store's, with what only a live matcher knows."""

from collections import Counter
from functools import cache

from msgspec import structs

from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import PilotView
from pilotage.matcher.machine import Matcher
from pilotage.matcher.scheduling.why import explain_live

_own_identity = cache(ProcessIdentity.own)


def look_up(machine: Matcher, query: requests.Query, trouble: str | None, now: float) -> object:
    match query:
        case requests.GetStatus():
            return status(machine, trouble)
        case requests.Explain():
            live = trouble or explain_live(machine.matching, query.job, now, machine.provisioner.explain)
            return machine.queries.explain(query.job, live)
        case requests.ListPilots():
            return [_live_view(machine, view, now) for view in machine.queries.pilots(query.skip)]
        case _:
            return machine.queries.answer(query)


def status(machine: Matcher, trouble: str | None) -> requests.StatusAnswer:
    pilots = Counter(pilot.row.state.value for pilot in machine.pilots.live.values())
    stored = machine.queries.status()
    return structs.replace(stored, matcher=_own_identity(), pilots=dict(pilots), trouble=trouble)


def _live_view(machine: Matcher, stored: PilotView, now: float) -> PilotView:
    pilot = machine.pilots.live.get(stored.row.id)
    if pilot is None:
        return stored
    return PilotView(
        pilot.row,
        len(pilot.members),
        pilot.offer.resources.minus(pilot.space.free),
        None if pilot.ends_at is None else max(pilot.ends_at - now, 0.0),
        next((held.job for held in machine.matching.reservations.values() if pilot in held.shares), None),
    )
