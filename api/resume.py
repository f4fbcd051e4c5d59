"""Which jobs of new work are jobs that the folder already has.

Two jobs are the same if their stages have the same identity, they have the same row (or index, in an
array), and they are the same occurrence of that row within their work.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain, groupby

from msgspec import structs
from msgspec.msgpack import encode

from pilotage.core.ids import IdSequence
from pilotage.core.requests import EarlierPart, NewPart
from pilotage.core.spec import Indices, Program, Row, Stage

Reuse = list[tuple[int, int]]
FetchRows = Callable[[bytes], list[Row]]


def identities(stages: Sequence[Stage]) -> list[bytes]:
    """Each includes what its stage waits for, so a changed job runs again with its descendants."""
    found: list[bytes] = []
    wholes: dict[int, bytes] = {}

    def whole(source: int) -> bytes:
        if source not in wholes:
            wholes[source] = _digest(found[source], stages[source].indices, list(stages[source].rows))
        return wholes[source]

    for stage in stages:
        template, needs = stage.template, stage.dependencies
        roles = [(role.name, role.replicas, _essence(role.program)) for role in template.roles]
        sources = sorted(map(whole, needs.after + needs.after_any)) + sorted(
            found[each] for each in needs.after_each
        )
        essence = (template.kind, template.name, template.columns, _essence(template.program), roles)
        found.append(_digest(essence, stage.label, sources))
    return found


def _essence(program: Program) -> object:
    return (
        program.argv,
        program.line,
        program.pod,
        program.cwd,
        sorted(dict(program.env).items()),
        program.setup,
        program.image,
    )


def _digest(*values: object) -> bytes:
    return blake2b(encode(values), digest_size=16).digest()


def find_reuse(
    parts: list[NewPart], stages: Sequence[Stage], earlier: list[EarlierPart], fetch: FetchRows
) -> list[NewPart]:
    candidates: dict[bytes, list[EarlierPart]] = defaultdict(list)
    for old in earlier:
        candidates[old.identity].append(old)
    places: dict[bytes, list[int]] = defaultdict(list)
    for place, part in enumerate(parts):
        if part.identity in candidates:
            places[part.identity].append(place)
    parts = parts.copy()
    for identity, alike in places.items():
        batches = [list(olds) for _, olds in groupby(candidates[identity], lambda old: old.batch)]
        reuses = _match([parts[place] for place in alike], [stages[place] for place in alike], batches, fetch)
        for place, reuse in zip(alike, reuses, strict=True):
            parts[place] = structs.replace(parts[place], reuse=reuse)
    return parts


def _match(
    parts: list[NewPart], stages: list[Stage], batches: list[list[EarlierPart]], fetch: FetchRows
) -> list[Reuse]:
    """For parts of one identity, given earlier batches' parts of it, the newest first."""
    if [(old.indices, old.chunks) for old in batches[0]] == [(part.indices, part.chunks) for part in parts]:
        return [[(start, stop - start) for start, stop in old.ids] for old in batches[0]]
    if parts[0].template.kind == "list":
        return _match_rows(stages, batches, fetch)
    # Should several stages be alike, the second of them continues the second of before.
    return [
        _match_indices(part.indices, [olds[place] for olds in batches if place < len(olds)])
        for place, part in enumerate(parts)
    ]


def _occurrences(rows: Iterable[Row]) -> Iterator[tuple[Row, int]]:
    seen: Counter[Row] = Counter()
    for row in rows:
        yield row, seen[row]
        seen[row] += 1


def _match_rows(stages: list[Stage], batches: list[list[EarlierPart]], fetch: FetchRows) -> list[Reuse]:
    wanted = {
        key: place for place, key in enumerate(_occurrences(chain.from_iterable(s.rows for s in stages)))
    }
    ids = [0] * len(wanted)
    for olds in batches:
        if not wanted:
            break
        rows = (row for old in olds for digest, _ in old.chunks for row in fetch(digest))
        old_ids = (job for old in olds for span in old.ids for job in range(*span))
        for key, job in zip(_occurrences(rows), old_ids, strict=False):
            if (place := wanted.pop(key, None)) is not None:
                ids[place] = job
    reuses, start = [], 0
    for stage in stages:
        reuses.append(_joined((job, 1) for job in ids[start : start + len(stage)]))
        start += len(stage)
    return reuses


def _match_indices(indices: Indices, olds: list[EarlierPart]) -> Reuse:
    # Each piece is indices that are still unmatched, or a run of IDs.
    pieces: list[range | tuple[int, int]] = list(_ranges(indices))
    for old in olds:
        ids, position = IdSequence(old.ids), 0
        for known in _ranges(old.indices):
            pieces = [each for piece in pieces for each in _split(piece, known, ids, position)]
            position += len(known)
    return _joined((0, len(piece)) if isinstance(piece, range) else piece for piece in pieces)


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


def _joined(runs: Iterable[tuple[int, int]]) -> Reuse:
    joined: Reuse = []
    for first, count in runs:
        if joined and first == (joined[-1][0] and sum(joined[-1])):
            joined[-1] = joined[-1][0], joined[-1][1] + count
        elif count:
            joined.append((first, count))
    return joined
