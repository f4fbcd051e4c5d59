"""Naming jobs: by ID, range, handle, batch or state."""

from collections.abc import Iterable
from typing import Protocol, TypeAlias

from pilotage.core.errors import InputError
from pilotage.core.model.ids import MAX_JOB_ID, IdSet, Spans
from pilotage.core.model.states import PRESENT, State
from pilotage.core.protocol.requests import Selector
from pilotage.core.text import printable
from pilotage.core.units import parse_ranges


class HasId(Protocol):
    """A job's handle or record."""

    @property
    def id(self) -> int: ...


Ids: TypeAlias = "int | str | HasId | Iterable[Ids]"
"""An ID, a range as typed or "all", a job's handle or record, a batch's handle, or several of these."""
Jobs: TypeAlias = "Ids | Selector | None"


def selector(ids: Jobs = None, batch: int | None = None, states: str | Iterable[str] = ()) -> Selector:
    """Jobs by `IDS`, batch and state, as the commands take them. None is all."""
    if isinstance(ids, Selector):
        base = ids
    elif ids is None or (isinstance(ids, str) and ids.strip().lower() == "all"):
        base = Selector()
    else:
        spans = _spans(ids)
        base = Selector([(min(max(a, 0), MAX_JOB_ID), min(max(b, 0), MAX_JOB_ID + 1)) for a, b in spans])
    if batch is not None and not 0 < batch <= MAX_JOB_ID:
        raise InputError(f"there is no batch {batch}")
    wanted = frozenset(map(_state, [states] if isinstance(states, str) else states))
    return Selector(base.ids, batch or base.batch, wanted or base.states)


def _spans(ids: object) -> Spans:
    if isinstance(ids, int) and not isinstance(ids, bool):
        return [(ids, ids + 1)]
    if isinstance(ids, str):
        return [span for each in parse_ranges(ids) for span in _spans(each)]
    if isinstance(ids, range):
        if ids.step != 1 and len(ids) > 1_000_000:
            raise InputError("a range of IDs with a step may name at most 1,000,000 jobs")
        return [(ids.start, ids.stop)] if ids.step == 1 and ids else [(job, job + 1) for job in ids]
    if isinstance(whole := getattr(ids, "ids", ids), IdSet):
        return whole.spans()
    if isinstance(job := getattr(ids, "id", None), int):
        return [(job, job + 1)]
    if isinstance(ids, Iterable) and not isinstance(ids, bytes):
        return IdSet(span for each in ids for span in _spans(each)).spans()
    raise InputError(f"{printable(repr(ids), 80)} names no jobs: give IDs, a range like '1-5', or handles")


def _state(label: str) -> State:
    for state in PRESENT:
        if state.name == label.upper():
            return state
    names = ", ".join(state.label for state in sorted(PRESENT))
    raise InputError(f"there is no state '{printable(label)}': the states are {names}")
