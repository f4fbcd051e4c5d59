"""Checks on published work, so that nothing is stored that could not be granted later."""

from collections.abc import Iterator
from hashlib import blake2b

import msgspec

from pilotage.core.errors import InputError
from pilotage.core.model.counterparts import Counterparts
from pilotage.core.model.spec import (
    ATTEMPT,
    MAX_GANG_MEMBERS,
    MAX_JOBS_PER_BATCH,
    Environment,
    Row,
    Template,
    Text,
    count_jobs,
)
from pilotage.core.protocol.requests import NewPart, Publish
from pilotage.core.units import LARGEST

_BLOB = msgspec.msgpack.Decoder(list[Row] | Environment)
_ENVIRONMENT = (-1, -1)
_REMEMBERED = 100_000


class Uploads:
    """The blobs that this matcher has been sent and has read through, with their rows and width."""

    def __init__(self) -> None:
        self._shapes: dict[bytes, tuple[int, int]] = {}

    def accept(self, data: bytes) -> bytes:
        digest = blake2b(data, digest_size=16).digest()
        if digest not in self._shapes:
            try:
                content = _BLOB.decode(data)
            except (msgspec.DecodeError, ValueError) as error:
                raise InputError(f"a blob is neither rows nor an environment: {error}") from None
            if len(self._shapes) >= _REMEMBERED:
                self.clear()
            is_rows = isinstance(content, list)
            self._shapes[digest] = (
                (len(content), min(map(len, content), default=0)) if is_rows else _ENVIRONMENT
            )
        return digest

    def clear(self) -> None:
        self._shapes.clear()

    def check(self, request: Publish) -> bool:
        """False if a blob has to be sent again."""
        digests = [request.environment, *(digest for part in request.parts for digest, _ in part.chunks)]
        if not all(digest in self._shapes for digest in digests):
            return False
        _require(self._shapes[request.environment] == _ENVIRONMENT, "its environment is not one")
        counts: list[int] = []
        for part in request.parts:
            _require(
                all(0 <= start < stop <= LARGEST and step > 0 for start, stop, step in part.indices),
                "bad indices",
            )
            count = count_jobs(part.indices)
            self._check_rows(part, count)
            _check_roles(part.template)
            needs = part.dependencies
            _require(all(0 <= at < len(counts) for at in needs.stages), "bad dependencies")
            _require(
                not (needs.conditions and needs.stages), "it waits both for stages and for a --dependency"
            )
            for link in needs.counterparts:
                _check_counterparts(link, count, sum(counts[at] for at in link.stages))
            _require(all(counts[at] >= count for at in needs.after_each), "its arrays do not line up")
            counts.append(count)
        _require(
            0 < sum(counts) <= MAX_JOBS_PER_BATCH, f"a batch holds from 1 to {MAX_JOBS_PER_BATCH:,} jobs"
        )
        return True

    def _check_rows(self, part: NewPart, count: int) -> None:
        shapes = [self._shapes[digest] for digest, _ in part.chunks]
        claimed = [rows for _, rows in part.chunks]
        _require(claimed == [rows for rows, _ in shapes] and all(rows > 0 for rows in claimed), "bad chunks")
        _require(not claimed or sum(claimed) == count, "its rows and indices do not line up")
        width = min((width for _, width in shapes), default=0)
        placeholders = (piece for text in _texts(part.template) for piece in text if isinstance(piece, int))
        _require(all(ATTEMPT <= piece < width for piece in placeholders), "a placeholder names no column")


def _check_counterparts(link: Counterparts, count: int, sources: int) -> None:
    edges = [0, *(edge for span in link.places for edge in span), sources]
    places = sum(stop - start for start, stop in link.places)
    is_whole = edges == sorted(edges) and places == len(link.source_groups) and count <= len(link.groups)
    groups = set(link.groups)
    is_matched = groups == set(link.source_groups) and max(groups, default=0) < len(groups)
    _require(is_whole and is_matched, "bad counterparts")


def _check_roles(template: Template) -> None:
    if not template.roles:
        return
    _require(sum(role.replicas for role in template.roles) <= MAX_GANG_MEMBERS, "a gang has too many members")
    started: set[str] = set()
    while ready := {role.name for role in template.roles if started.issuperset(role.after)} - started:
        started |= ready
    _require(len(started) == len(template.roles), "a gang's roles could never all start")


def _texts(template: Template) -> Iterator[Text]:
    yield from (template.name or (), *template.inputs, *template.outputs)
    for program in template.programs:
        yield from program.argv
        yield from filter(None, (program.line, program.cwd, program.stdout, program.stderr))
        yield from (text for _, text in program.env)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise InputError(f"the work cannot be queued: {problem}")
