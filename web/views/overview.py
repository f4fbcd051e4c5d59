"""The page's numbers and tables."""

import os
from bisect import bisect_right
from collections import Counter
from typing import Any

from msgspec import structs

from pilotage.core.model.causes import UnmetDependency, cause_of
from pilotage.core.model.states import UNFINISHED, UNSUCCESSFUL, State
from pilotage.core.protocol.requests import BLOCK
from pilotage.records import BatchRecord, labelled
from pilotage.web.data.board import DashboardData, FolderSnapshot
from pilotage.web.data.history import Totals

ROWS = 200
_CAUSES, _EXAMPLES = 50, 5
_RATE_SECONDS = 60.0
_FEWEST_FOR_A_PACE = 20
_PILOT_ORDER = ("quarantined", "draining", "active", "lost", "ended")


def overview(board: DashboardData) -> dict[str, Any]:
    snapshot, history = board.snapshot, board.history
    status = snapshot.status
    batches = sorted(snapshot.batches, key=lambda batch: (not _left(batch), -batch.batch))
    pilots = sorted(snapshot.pilots, key=lambda pilot: (_PILOT_ORDER.index(pilot.state), -pilot.joined_at))
    live = [pilot for pilot in snapshot.pilots if pilot.ended_at is None]
    with history.lock:
        return {
            "dir": os.fsdecode(board.client.dir),
            "as_of": status.as_of,
            "matcher": status.matcher and {"host": status.matcher.host, "pid": status.matcher.pid},
            "trouble": board.problem or status.trouble,
            "unread": len(history.behind) * BLOCK,
            "jobs": labelled(status.counts),
            "rate": jobs_per_second(history.totals, snapshot),
            "reschedules": dict(history.totals.reschedules),
            "cpus": {
                "used": sum(each.cpus_used for each in live),
                "offered": sum(each.cpus for each in live),
            },
            "batches": _table(
                [_batch(each, history.totals, snapshot) for each in batches[:ROWS]], len(batches)
            ),
            "pilots": _table(pilots[:ROWS], len(pilots)),
            "pilot_states": Counter(pilot.state for pilot in pilots),
            "fleets": snapshot.fleets,
            "allocations": _table(snapshot.allocations[: -ROWS - 1 : -1], len(snapshot.allocations)),
            "causes": _causes(history.totals),
        }


def jobs_per_second(totals: Totals, snapshot: FolderSnapshot) -> float:
    """Over the last minute."""
    edges = snapshot.status.as_of - _RATE_SECONDS, snapshot.status.as_of
    return sum(times.counts(edges)[0] for times in totals.results.values()) / _RATE_SECONDS


def _table(rows: list[Any], total: int) -> dict[str, Any]:
    return {"rows": rows, "total": total}


def _left(batch: BatchRecord) -> int:
    return sum(batch.jobs[state.label] for state in UNFINISHED)


def _batch(batch: BatchRecord, totals: Totals, snapshot: FolderSnapshot) -> dict[str, Any]:
    ends = totals.results[batch.batch].sorted if batch.batch in totals.results else ()
    seconds_left = took = None
    if ends and not _left(batch):
        took = ends[-1] - batch.created_at
    elif ends and snapshot.is_live and batch.jobs["Running"] + batch.jobs["Matched"]:
        # The pace of the last quarter of the results, which follows pilots that come and go.
        seen = bisect_right(ends, snapshot.status.as_of)
        recent = min(max(seen // 4, _FEWEST_FOR_A_PACE), seen)
        since = ends[seen - recent - 1] if recent < seen else totals.began[batch.batch]
        to_run = _left(batch) - batch.held
        seconds_left = to_run * (snapshot.status.as_of - since) / recent if recent else None
    return batch.as_json() | {"source": batch.source[:300], "seconds_left": seconds_left, "took": took}


def _generalized(reason: str | None) -> str | None:
    """Otherwise every element of an array that fails is a cause of its own."""
    cause = cause_of(reason)
    return str(structs.replace(cause, job=None)) if isinstance(cause, UnmetDependency) else reason


def _causes(totals: Totals) -> list[dict[str, Any]]:
    counts: Counter[tuple[State, str | None]] = Counter()
    examples: dict[tuple[State, str | None], list[int]] = {}
    others: Counter[State] = Counter()
    for _, block in sorted(totals.blocks.items()):
        if block.sketch is not None:
            others.update({state: n for state, n in block.sketch.counts.items() if state in UNSUCCESSFUL})
        for cause in block.causes:
            key = cause.state, _generalized(cause.reason)
            counts[key] += cause.count
            examples[key] = (examples.get(key, []) + cause.examples)[:_EXAMPLES]
    rows = []
    for (state, reason), count in counts.most_common(_CAUSES):
        others[state] -= count
        rows.append((state, reason, count, examples[state, reason]))
    rows += [(state, "other causes", count, []) for state, count in others.items() if count > 0]
    return [
        {"state": state.label, "reason": reason, "count": count, "examples": jobs}
        for state, reason, count, jobs in sorted(rows, key=lambda row: row[0])
    ]
