"""The job list, a page at a time, and one job with its history."""

import re
import time
from contextlib import suppress
from typing import Any

from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet, Spans
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import BLOCK, Selector
from pilotage.output.logs import LogReader
from pilotage.records import JobRecord
from pilotage.selection import selector
from pilotage.web.data.board import DashboardData
from pilotage.web.data.search import jobs_with, searchable_text
from pilotage.web.data.source import span_of

PAGE = 25
_SEARCH_SECONDS = 0.5
_MEMBERS = 64


def find_jobs(board: DashboardData, chosen: Selector, text: str, start: int) -> dict[str, Any]:
    """A search that takes long returns early: `next` is where to go on, also if the page is not full."""
    words, enough = text.casefold().split(), time.monotonic() + _SEARCH_SECONDS
    scope = IdSet([(start, board.snapshot.status.last_job + 1)])
    if chosen.ids is not None:
        scope &= IdSet(chosen.ids)
    if chosen.batch is not None:
        scope &= IdSet(
            (each.first, each.last + 1) for each in board.snapshot.batches if each.batch == chosen.batch
        )
    found, span = IdSet(), scope.span_from(0)
    while span and len(found) <= PAGE:
        number = span[0] // BLOCK
        found |= _matches(board, number, scope & IdSet([span_of(number)]), chosen, words)
        span = scope.span_from((number + 1) * BLOCK)
        if time.monotonic() > enough:
            break
    following = found.head(PAGE + 1).last() if len(found) > PAGE else span and span[0]
    jobs = list(map(job_line, board.client.jobs(found.head(PAGE)))) if found else []
    return {"jobs": jobs, "next": following}


def _matches(board: DashboardData, number: int, ids: IdSet, chosen: Selector, words: list[str]) -> IdSet:
    block = board.history.totals.blocks.get(number)
    sketch = block and block.sketch
    if sketch and (chosen.states or frozenset(sketch.counts)).isdisjoint(sketch.counts):
        return IdSet()
    if words:
        text = (block and block.text) or searchable_text(board.source.pages(number))
        if block is not None and block.text is None and block.sketch is sketch:
            block.text = text
        ids &= IdSet.of(jobs_with(words, number, text))
    if ids:
        with suppress(InputError):  # They have just been forgotten.
            query = requests.Select(Selector(ids.spans(), chosen.batch, chosen.states))
            return IdSet(board.source.read(query, Spans))
    return IdSet()


def job_line(job: JobRecord) -> dict[str, Any]:
    last = job.attempts[-1] if job.attempts else None
    return {
        "id": job.id,
        "batch": job.batch,
        "name": job.name and job.name[:200],
        "state": job.state,
        "reason": job.reason,
        "command": job.command[:300],
        "params": " ".join(f"{name}={value}" for name, value in job.params.items())[:300],
        "attempts": len(job.attempts),
        "pilot": last and last.pilot,
        "started_at": last and last.started_at,
        "ended_at": last and last.ended_at,
    }


def as_on_a_terminal(output: bytes) -> str:
    """With no colour codes, and only the last state of a progress bar."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output.decode(errors="replace"))
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def job_details(
    client: Client, job: int, attempt: int | None = None, log_bytes: int = 2**16
) -> dict[str, Any]:
    why, record = client.why(job), client.job(job).as_json()
    for each in record["attempts"]:
        del each.get("members", [])[_MEMBERS:]
    logs = {}
    for stream in ("stdout", "stderr"):
        reader = LogReader(client, stderr=stream == "stderr", attempt=attempt)
        tail = reader.tail(selector(job), log_bytes + 1)
        logs[stream] = {"text": as_on_a_terminal(tail[-log_bytes:]), "cut": len(tail) > log_bytes}
    return {"job": record, "why": why, "logs": logs}
