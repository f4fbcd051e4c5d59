"""Sending work to the matcher: long lists go ahead in chunks, and one small request publishes them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

from msgspec import structs
from msgspec.msgpack import decode, encode

from pilotage.core import requests
from pilotage.core.errors import InputError, UnreachableError
from pilotage.core.ids import IdSet
from pilotage.core.requests import NewPart
from pilotage.core.rows import Chunks
from pilotage.core.spec import MAX_JOBS_PER_BATCH, Environment, Indices, Row, Stage, Work
from pilotage.core.text import printable
from pilotage.core.wire import ProtocolError
from pilotage.records import Submission
from pilotage.resume import find_reuse, identities
from pilotage.slurm.environment import describes_node

_CHUNK_ROWS, _CHUNK_BYTES = 8192, 2**20
_TRIES = 20
# These differ from one shell to the next, and say nothing about the work.
_VOLATILE = (
    *(b"_", b"SHLVL", b"PWD", b"OLDPWD", b"TERM", b"DISPLAY", b"COLUMNS", b"LINES", b"TMPDIR"),
    b"ENVIRONMENT",  # sbatch sets it.
)
_VOLATILE_PREFIXES = (b"SSH_", b"XDG_SESSION", b"TMUX", b"PILOTAGE_")
# What a job got from Pilotage must not pass on to the jobs that it submits.
_OF_ONE_JOB = (
    *(b"JOB_ID", b"ATTEMPT", b"INDEX", b"CPUS", b"DEADLINE", b"PILOT", b"SCRATCH"),
    *(b"ROLE", b"RANK", b"HOSTFILE", b"PORT"),
)

T = TypeVar("T")


class Channel(Protocol):
    def call(self, request: requests.AnyRequest, kind: type[T]) -> T: ...


def submit(
    channel: Channel, work: Work, environ: Mapping[bytes, bytes], resume: bool, fresh: bool, limit: int | None
) -> Submission:
    stages = list(work.stages if limit is None else _head(work.stages, limit))
    total = sum(map(len, stages))
    if not 0 < total <= MAX_JOBS_PER_BATCH:
        raise InputError(f"a batch holds from 1 to {MAX_JOBS_PER_BATCH:,} jobs, not {total:,}")
    environment = inherited(environ)
    resumable = (resume or fresh) and work.key is not None
    stage_identities = identities(work.stages) if work.key is not None else [b""] * len(stages)
    token = os.urandom(16).hex()
    for _ in range(_TRIES):
        parts = [
            NewPart(
                stage.template,
                identity,
                stage.indices,
                _send_rows(channel, stage.rows),
                stage.dependencies,
                stage.label,
            )
            for stage, identity in zip(stages, stage_identities, strict=False)
        ]
        earlier = None
        if resumable and not fresh:
            earlier = channel.call(
                requests.FindParts([part.identity for part in parts]), requests.EarlierParts
            )
            parts = find_reuse(parts, stages, earlier.parts, lambda digest: _fetch_rows(channel, digest))
        resumed = sum(count for part in parts for first, count in part.reuse if first)
        # Once the work is queued, nothing may be left that could fail.
        changed = _changed(channel, earlier.environment, environment) if earlier and resumed else ()
        request = requests.Publish(
            token=token,
            source=printable(work.source, 1000),
            environment=channel.call(requests.PutBlob(encode(environment)), bytes),
            parts=parts,
            key=work.key,
            resumable=resumable,
            partial=total < sum(map(len, work.stages)),
            basis=earlier.last_batch if earlier else None,
            max_running=work.max_running,
            max_failures=work.max_failures,
        )
        try:
            published = channel.call(request, requests.Published)
        except ProtocolError as error:
            raise InputError(f"the work is too large to submit at once: {error}") from None
        if batch := published.batch:
            return Submission(batch.id, IdSet(batch.ids), batch.kept, resumed, published.retired, changed)
    raise UnreachableError(f"the queue changed under each of {_TRIES} tries to submit; nothing was submitted")


def inherited(environ: Mapping[bytes, bytes]) -> Environment:
    dropped = {b"PILOTAGE_" + name for name in _OF_ONE_JOB}
    return {
        name: value
        for name, value in sorted(environ.items())
        if name not in dropped and not describes_node(os.fsdecode(name))
    }


def _changed(channel: Channel, digest: bytes | None, now: Environment) -> tuple[str, ...]:
    stored = channel.call(requests.GetBlob(digest), bytes) if digest else b""
    before = decode(stored, type=Environment) if stored else now
    names = {name for name, _ in before.items() ^ now.items()}
    return tuple(
        printable(name)
        for name in sorted(names)
        if name not in _VOLATILE and not name.startswith(_VOLATILE_PREFIXES)
    )


def _head(stages: Sequence[Stage], limit: int) -> Iterator[Stage]:
    for stage in stages:
        if limit <= 0:
            return
        if len(stage) > limit:
            stage = structs.replace(
                stage, indices=_first_indices(stage.indices, limit), rows=stage.rows[:limit]
            )
        yield stage
        limit -= len(stage)


def _first_indices(indices: Indices, count: int) -> Indices:
    first = []
    for bounds in indices:
        if taken := range(*bounds)[: max(count, 0)]:
            first.append((taken.start, taken[-1] + 1, taken.step))
        count -= len(taken)
    return tuple(first)


def _send_rows(channel: Channel, rows: Sequence[Row]) -> Chunks:
    chunks: list[tuple[bytes, int]] = []
    start, count = 0, _CHUNK_ROWS
    while start < len(rows):
        chunk = rows[start : start + count]
        content = encode(chunk)
        if len(content) > _CHUNK_BYTES and len(chunk) > 1:
            count = max(len(chunk) * _CHUNK_BYTES // len(content) // 2, 1)
            continue
        chunks.append((channel.call(requests.PutBlob(content), bytes), len(chunk)))
        start, count = start + len(chunk), min(count * 2, _CHUNK_ROWS)
    return tuple(chunks)


def _fetch_rows(channel: Channel, digest: bytes) -> list[Row]:
    content = channel.call(requests.GetBlob(digest), bytes)
    return decode(content, type=list[Row]) if content else []
