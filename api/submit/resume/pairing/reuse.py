"""Pairing the jobs of stages that have one identity with earlier jobs: by row, or in an array by index.

Of several equal rows, the first is the earlier first, and so on.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby

from pilotage.core.model.ids import IdSequence, IdSet
from pilotage.core.model.spec import Indices, Row, Stage
from pilotage.core.protocol.requests import EarlierPart

Reuse = list[tuple[int, int]]
"""Runs of a stage's positions, from the first on: an earlier job's ID (0 for new jobs) and a count."""
RowsOf = Callable[[EarlierPart], list[Row]]


def match(stages: list[Stage], earlier: list[EarlierPart], rows_of: RowsOf) -> tuple[list[Reuse], IdSet]:
    """`earlier` has the newest batch first. Also returns the jobs whose row now has another index."""
    batches = [list(olds) for _, olds in groupby(earlier, lambda old: old.batch)]
    if len(batches[0]) == len(stages) and all(
        old.indices == stage.indices and rows_of(old) == list(stage.rows)
        for old, stage in zip(batches[0], stages, strict=True)
    ):
        return [[(start, stop - start) for start, stop in old.ids] for old in batches[0]], IdSet()
    if stages[0].template.kind == "list":
        reuses, renumbered = _match_rows(stages, batches, rows_of)
        return reuses, IdSet() if stages[0].template.array else renumbered  # An array's index is in the row.
    # Should several stages be alike, the second of them continues the second of before.
    reuses = [
        _match_indices(stage.indices, [olds[place] for olds in batches if place < len(olds)])
        for place, stage in enumerate(stages)
    ]
    return reuses, IdSet()


def _match_rows(
    stages: list[Stage], batches: list[list[EarlierPart]], rows_of: RowsOf
) -> tuple[list[Reuse], IdSet]:
    keys = _occurrences(chain.from_iterable(stage.rows for stage in stages))
    wanted = {key: place for place, key in enumerate(keys)}
    indices = [index for stage in stages for each in _ranges(stage.indices) for index in each]
    ids, renumbered = [0] * len(wanted), []
    for olds in batches:
        if not wanted:
            break
        old_keys = _occurrences(chain.from_iterable(map(rows_of, olds)))
        old_ids = (job for old in olds for span in old.ids for job in range(*span))
        old_indices = (index for old in olds for each in _ranges(old.indices) for index in each)
        for key, job, index in zip(old_keys, old_ids, old_indices, strict=False):
            if (place := wanted.pop(key, None)) is not None:
                ids[place] = job
                if index != indices[place]:
                    renumbered.append(job)
    reuses, start = [], 0
    for stage in stages:
        reuses.append(joined_runs((job, 1) for job in ids[start : start + len(stage)]))
        start += len(stage)
    return reuses, IdSet.of(renumbered)


def _occurrences(rows: Iterable[Row]) -> Iterator[tuple[Row, int]]:
    seen: Counter[Row] = Counter()
    for row in rows:
        yield row, seen[row]
        seen[row] += 1


def _match_indices(indices: Indices, olds: list[EarlierPart]) -> Reuse:
    # Each piece is indices that are still unmatched, or a run of IDs.
    pieces: list[range | tuple[int, int]] = list(_ranges(indices))
    for old in olds:
        ids, position = IdSequence(old.ids), 0
        for known in _ranges(old.indices):
            pieces = [each for piece in pieces for each in _split(piece, known, ids, position)]
            position += len(known)
    return joined_runs((0, len(piece)) if isinstance(piece, range) else piece for piece in pieces)


def _ranges(indices: Indices) -> list[range]:
    return [range(*bounds) for bounds in indices] or [range(1)]


def _split(
    piece: range | tuple[int, int], known: range, ids: IdSequence, position: int
) -> Iterator[range | tuple[int, int]]:
    """`piece`, with the indices that are in `known` replaced by their IDs."""
    if not isinstance(piece, range) or not piece or piece[-1] < known[0] or known[-1] < piece[0]:
        yield piece
        return
    low = len(range(piece.start, known[0], piece.step))
    high = len(range(piece.start, known[-1] + 1, piece.step))
    shared = piece[low:high]
    yield piece[:low]
    # With equal steps they share all of the overlap or none of it, so ten million cost no more than one.
    for run in [shared] if piece.step == known.step else (shared[at : at + 1] for at in range(len(shared))):
        if run and run[0] in known:
            first = position + known.index(run[0])
            yield from ((start, stop - start) for start, stop in ids.between(first, first + len(run)))
        else:
            yield run
    yield piece[high:]


def joined_runs(runs: Iterable[tuple[int, int]]) -> Reuse:
    joined: Reuse = []
    for first, count in runs:
        if joined and first == (joined[-1][0] and sum(joined[-1])):
            joined[-1] = joined[-1][0], joined[-1][1] + count
        elif count:
            joined.append((first, count))
    return joined
