"""What `jobs` prints as a table and as CSV. Both stream."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from itertools import chain, islice

from pilotage.cli.render.console import print_table
from pilotage.core.model.causes import JobCause, cause_of
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.records import AttemptRecord, JobRecord

_JOB_COLUMNS = ("id", "batch", "name", "state", "reason", "exit_code", "signal", "command", "cwd", "index")
_RESOURCE_COLUMNS = ("cpus", "mem", "gpus")
_ATTEMPT_COLUMNS = ("pilot", "started_at", "ended_at", "cpu_seconds", "max_rss_bytes")


def print_jobs(found: Iterable[JobRecord]) -> None:
    print_table(("ID", "BATCH", "STATE", "EXIT", "ATTEMPTS", "TIME", "PILOT", "JOB"), map(_table_row, found))


def _table_row(job: JobRecord) -> tuple[object, ...]:
    last = job.attempts[-1] if job.attempts else None
    what = printable(f"{job.name}: {job.command}" if job.name else job.command, 200)
    is_replaced = cause_of(job.reason) is JobCause.REPLACED
    if is_replaced or (job.reason and job.state != "Done" and job.exit_code is None):
        what += f"  # {job.reason}"
    took, pilot = last and run_time(last), last and last.pilot
    return job.id, job.batch, job.state, job.exit_code, len(job.attempts), took, pilot, what


def run_time(attempt: AttemptRecord) -> str | None:
    seconds = _seconds(attempt)
    return None if seconds is None else format_duration(seconds)


def _seconds(attempt: AttemptRecord) -> float | None:
    if attempt.started_at is None or attempt.ended_at is None:
        return None
    return attempt.ended_at - attempt.started_at


def print_csv(jobs: Iterable[JobRecord]) -> None:
    found = iter(jobs)
    first = list(islice(found, 1))  # So that an error comes before the header.
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*_JOB_COLUMNS, *_RESOURCE_COLUMNS, "attempts", *_ATTEMPT_COLUMNS, "seconds", "params"])
    for job in chain(first, found):
        cells = [getattr(job, column) for column in _JOB_COLUMNS]
        cells += [*(job.resources.get(column, 0) for column in _RESOURCE_COLUMNS), len(job.attempts)]
        last = job.attempts[-1] if job.attempts else None
        cells += [*(getattr(last, column, None) for column in _ATTEMPT_COLUMNS), last and _seconds(last)]
        params = {name: printable(value) for name, value in job.params.items()}
        cells.append(json.dumps(params, ensure_ascii=False) if params else None)
        writer.writerow(map(_as_cell, cells))


def _as_cell(value: object) -> object:
    if isinstance(value, str):
        return inert_cell(value)
    return round(value, 6) if isinstance(value, float) else value


def inert_cell(text: str) -> str:
    """Text that a spreadsheet does not take for a formula, even one that splits it at semicolons."""
    return re.sub(r"""(^|;)(?=[ "]*[=+@-])""", r"\1'", printable(text))
