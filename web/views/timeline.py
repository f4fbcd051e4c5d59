"""A stretch of time, for the charts: in all, and for one page of pilots.

Its size does not depend on the jobs.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from pilotage.core.model.resources import WHOLE
from pilotage.core.model.states import Outcome
from pilotage.records import PilotRecord
from pilotage.web.data.allocations import Allocation
from pilotage.web.data.board import Board, Facts
from pilotage.web.data.history import Totals, Unsettled
from pilotage.web.data.intervals import FAILING, RESCHEDULING, Run, Shape, Spells, Times, Track
from pilotage.web.views.lanes import lay_out

BINS = 240
PILOTS_PER_PAGE = 16
_BINS_PER_BAR = 4
_MOST_BOXES = 1500
"""On one pilot. With more, its load is drawn instead."""
_SHORTEST_WINDOW = 0.05
_RESOURCES = ("cpus", "gpus")
_ENDINGS = {"succeeded": (Outcome.SUCCEEDED,), "failed": FAILING, "rescheduled": RESCHEDULING}

Row = dict[str, Any]


def timeline(board: Board, start: float | None = None, end: float | None = None, page: int = 0) -> Row:
    """With no end: up to the present. A negative start counts back from the end."""
    facts = board.facts
    with board.history.lock:
        totals, unsettled = board.history.totals, board.unsettled()
        first, present = _extent(facts, totals, unsettled)
        end = present if end is None else end
        start = first if start is None else max(end + start, first) if start < 0 else start
        window = _Window(start, max(end, start + _SHORTEST_WINDOW), present, totals, unsettled)
        return window.describe(facts, page)


def _extent(facts: Facts, totals: Totals, unsettled: Mapping[str, list[Unsettled]]) -> tuple[float, float]:
    """From the first event to now, or to the last event if nothing more can happen."""
    times: list[float | None] = [batch.created_at for batch in facts.batches]
    times += [at for pilot in facts.pilots for at in (pilot.joined_at, pilot.ended_at)]
    times += [at for each in facts.allocations for at in (each.submitted_at, each.ended_at)]
    times += [endings.sorted[-1] for endings in totals.endings.values() if endings.sorted]
    times += [each.row.started_at for rows in unsettled.values() for each in rows]
    if not facts.batches or (facts.is_live and (facts.unfinished or facts.status.pilots)):
        times.append(facts.status.as_of)
    known = [at for at in times if at is not None]
    return min(known), max(known)


class _Window:
    def __init__(
        self, start: float, end: float, present: float, totals: Totals, unsettled: dict[str, list[Unsettled]]
    ) -> None:
        self._start, self._end, self._present, self._totals = start, end, present, totals
        self._edges = [start + (end - start) * at / BINS for at in range(BINS + 1)]
        self._open = {
            pilot: [
                Run(row.started_at, row.ended_at or present, row.job, row.outcome or "running", shape)
                for row, shape, _ in rows
                if row.started_at is not None and self._shows(row.started_at, row.ended_at)
            ]
            for pilot, rows in unsettled.items()
        }

    def describe(self, facts: Facts, page: int) -> Row:
        pilots = [pilot for pilot in facts.pilots if self._shows(pilot.joined_at, pilot.ended_at)]
        entries = self._in_order(pilots, facts.allocations)
        pages = max(-(-len(entries) // PILOTS_PER_PAGE), 1)
        page = min(max(page, 0), pages - 1)
        everything_open = [run for runs in self._open.values() for run in runs]
        bars = self._edges[::_BINS_PER_BAR]
        return {
            "start": self._start,
            "end": self._end,
            "present": self._present,
            "used": self._loads([*self._totals.spells.items(), *_as_spells(everything_open)]),
            "offered": self._loads(_as_spells(map(self._as_run, pilots))),
            "endings": {
                kind: list(
                    map(
                        sum, zip(*(self._totals.endings[each].counts(bars) for each in outcomes), strict=True)
                    )
                )
                for kind, outcomes in _ENDINGS.items()
            },
            "restarts": [at for at in facts.matcher_starts[1:] if self._start < at <= self._end][-100:],
            "rows": self._rows(entries[page * PILOTS_PER_PAGE :][:PILOTS_PER_PAGE]),
            "page": page,
            "pages": pages,
        }

    def _shows(self, start: float, end: float | None) -> bool:
        return start <= self._end and (end is None or end >= self._start)

    def _as_run(self, pilot: PilotRecord) -> Run:
        shape = Shape(round(pilot.cpus * WHOLE), round(pilot.gpus * WHOLE))
        return Run(pilot.joined_at, pilot.ended_at or self._present, 0, "running", shape)

    def _in_order(
        self, pilots: list[PilotRecord], allocations: list[Allocation]
    ) -> list[tuple[Allocation | None, PilotRecord | None]]:
        """The oldest first, and each allocation's pilots together. One that has none yet stands alone."""
        by_id, staffed = {each.id: each for each in allocations}, {pilot.allocation for pilot in pilots}
        entries: list[tuple[Allocation | None, PilotRecord | None]] = [
            (each, None)
            for each in allocations
            if each.id not in staffed and self._shows(_since(each), each.ended_at)
        ]
        entries += [(by_id.get(pilot.allocation or ""), pilot) for pilot in pilots]

        def place(entry: tuple[Allocation | None, PilotRecord | None]) -> tuple[float, str]:
            allocation, pilot = entry
            return (
                (_since(allocation), allocation.id) if allocation else (pilot.joined_at if pilot else 0, "")
            )

        return sorted(entries, key=place)

    def _rows(self, entries: Sequence[tuple[Allocation | None, PilotRecord | None]]) -> list[Row]:
        rows: list[Row] = []
        for allocation, crew in groupby(entries, lambda entry: entry[0]):
            rows += [{"allocation": allocation}] if allocation else []
            rows += [self._pilot_row(pilot) for _, pilot in crew if pilot]
        return rows

    def _pilot_row(self, pilot: PilotRecord) -> Row:
        track, still_open = self._totals.tracks.get(pilot.id) or Track(), self._open.get(pilot.id, [])
        row: Row = {
            "pilot": pilot,
            "reschedules": self._marks(track.reschedules),
            "failures": self._marks(track.failures),
        }
        if (
            len(still_open) + sum(each.count(self._start, self._end) for each in track.runs.values())
            > _MOST_BOXES
        ):
            return row | {"load": self._loads([*track.runs.items(), *_as_spells(still_open)])}
        runs = [
            run for shape, each in track.runs.items() for run in each.between(self._start, self._end, shape)
        ]
        return row | {"boxes": {name: list(lay_out(runs + still_open, name)) for name in _RESOURCES}}

    def _marks(self, times: Times) -> list[tuple[float, int]]:
        counts = times.counts([self._start - 1e-3, *self._edges[1:]])
        return [((self._edges[at] + self._edges[at + 1]) / 2, n) for at, n in enumerate(counts) if n]

    def _loads(self, by_shape: Iterable[tuple[Shape, Spells]]) -> dict[str, list[float]]:
        cpus, gpus = [0.0] * BINS, [0.0] * BINS
        for shape, spells in by_shape:
            for at, load in enumerate(spells.load(self._edges)):
                cpus[at] += load * shape.cpus / WHOLE
                gpus[at] += load * shape.gpus / WHOLE
        return {"cpus": [round(each, 2) for each in cpus], "gpus": [round(each, 2) for each in gpus]}


def _since(allocation: Allocation) -> float:
    return allocation.submitted_at or allocation.started_at or 0


def _as_spells(runs: Iterable[Run]) -> list[tuple[Shape, Spells]]:
    by_shape: dict[Shape, Spells] = defaultdict(Spells)
    for run in sorted(runs):
        by_shape[run.shape].add(run.start, max(run.start, run.end))
    return list(by_shape.items())
