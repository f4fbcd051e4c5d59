"""Naming jobs: by ID, range, handle, batch, state, name, parameter or outcome."""

from collections.abc import Iterable, Mapping
from operator import index
from typing import Protocol, TypeAlias, TypedDict, runtime_checkable

from msgspec.structs import replace

from pilotage.connection.paging import QuerySource, searched_ids, selected_ids
from pilotage.core.errors import InputError
from pilotage.core.model.ids import MAX_JOB_ID, IdSet, Spans
from pilotage.core.model.states import PRESENT, Outcome, State
from pilotage.core.protocol.requests import SearchJobs, Selector
from pilotage.core.text import printable
from pilotage.core.units import parse_ranges
from pilotage.inputs.options import values as parse


@runtime_checkable
class HasId(Protocol):
    """A job's handle or record."""

    @property
    def id(self) -> int: ...


Ids: TypeAlias = "int | str | HasId | Iterable[Ids]"
"""An ID, a range as typed or "all", a job's handle or record, a batch's handle, or several of these."""
Jobs: TypeAlias = "Ids | Selector | None"


class JobFilters(TypedDict, total=False):
    """What narrows a selection. A job must pass each filter, by any of that filter's values."""

    batch: int | None
    state: str | Iterable[str]
    name: str | Iterable[str] | None
    where: Mapping[str, object] | str | Iterable[str] | None
    outcome: str | Iterable[str] | None


def filtered(source: QuerySource, jobs: Jobs, filters: JobFilters) -> Selector:
    """Names, parameters and outcomes are looked up now, and become IDs. A replaced job has to be named."""
    for key in filters.keys() - JobFilters.__optional_keys__:
        raise InputError(parse.unknown("filter", key, JobFilters.__annotations__))
    chosen = selector(jobs, filters.get("batch"), filters.get("state", ()))
    names = parse.parsed("name", _as_globs, filters.get("name"))
    where = parse.parsed("where", _as_conditions, filters.get("where")) or {}
    outcomes = parse.parsed("outcome", _as_outcomes, filters.get("outcome"))
    if names is None and outcomes is None and not where:
        return chosen
    # A parameter is not unknown just because no job that has it is in the right state.
    among = selected_ids(source, replace(chosen, states=None))
    is_named = chosen.ids is not None or chosen.batch is not None
    search = SearchJobs(among.spans(), names, where, outcomes, is_named)
    found, parameters = searched_ids(source, search)
    if (spelt := _respelt(where, parameters)) != where:
        found, _ = searched_ids(source, replace(search, where=(where := spelt)))
    if among and (missing := [name for name in where if name not in parameters]):
        known = f"theirs are {printable(', '.join(parameters), 1000)}" if parameters else "they have none"
        raise parse.OptionError("where", f"no job here has the parameter '{missing[0][:80]}': {known}")
    return replace(chosen, ids=found.spans())


def _respelt(where: dict[str, frozenset[bytes]], parameters: list[str]) -> dict[str, frozenset[bytes]]:
    """Names match as placeholders do, so `sample_id` stands for the column `Sample ID`."""
    if where.keys() <= set(parameters):
        return where
    from pilotage.inputs.placeholders.finding import canonical

    spelt: dict[str, frozenset[bytes]] = {}
    for name, values in where.items():
        alike = [each for each in parameters if canonical(each) == canonical(name)]
        key = alike[0] if len(alike) == 1 else name
        spelt[key] = spelt.get(key, frozenset()) | values
    return spelt


def selector(ids: Jobs = None, batch: int | None = None, states: str | Iterable[str] = ()) -> Selector:
    """Jobs by `IDS`, batch and state, as the commands take them. None is all."""
    if isinstance(ids, Selector):
        base = ids
    elif ids is None or (isinstance(ids, str) and ids.strip().lower() == "all"):
        base = Selector()
    else:
        spans = _spans(ids)
        base = Selector([(min(max(a, 0), MAX_JOB_ID), min(max(b, 0), MAX_JOB_ID + 1)) for a, b in spans])
    if batch is not None and not 0 < (batch := index(batch)) <= MAX_JOB_ID:
        raise InputError(f"there is no batch {batch}")
    wanted = frozenset(map(_state, [states] if isinstance(states, str) else states))
    return Selector(base.ids, batch or base.batch, wanted or base.states)


def _spans(ids: object) -> Spans:
    if isinstance(ids := parse.plain(ids), int) and not isinstance(ids, bool):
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


def _as_globs(value: object) -> tuple[bytes, ...]:
    return tuple(map(parse.as_nonblank, parse.one_or_more(value)))


def _as_conditions(value: object) -> dict[str, frozenset[bytes]]:
    """From items like NAME=VALUE, or from a mapping of each name to one value or several."""
    conditions: dict[str, frozenset[bytes]] = {}
    for name, values in (
        value.items() if isinstance(value, Mapping) else parse.as_pairs(parse.one_or_more(value))
    ):
        key = printable(parse.as_text(name))
        conditions[key] = conditions.get(key, frozenset()).union(
            map(parse.as_bytes, parse.one_or_more(values))
        )
    return conditions


def _as_outcomes(value: object) -> frozenset[Outcome]:
    outcomes = {outcome.value: outcome for outcome in Outcome}
    texts = (parse.as_text(each).lower().replace("-", "_") for each in parse.one_or_more(value))
    words = [word.strip() for text in texts for word in text.split(",")]
    if unknown := [word for word in words if word not in outcomes]:
        raise InputError(f"there is no outcome '{printable(unknown[0], 80)}': they are {', '.join(outcomes)}")
    return frozenset(outcomes[word] for word in words)
