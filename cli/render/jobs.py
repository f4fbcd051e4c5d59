"""What `show` prints, and what `jobs` streams as a table or as CSV."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from pilotage.cli.render.console import print_table, shown_duration, shown_size, shown_time
from pilotage.cli.render.spreadsheet import print_csv
from pilotage.core.model.causes import JobCause, cause_of
from pilotage.core.model.resources import describe_amount
from pilotage.core.text import printable
from pilotage.core.units import format_duration, format_size
from pilotage.records import AttemptRecord, JobRecord

_ATTEMPT_HEADER = ("ATTEMPT", "PILOT", "ASSIGNED", "OUTCOME", "EXIT", "TIME", "CPU TIME", "MEMORY", "REASON")
_JOB_COLUMNS = ("id", "batch", "name", "state", "reason", "exit_code", "signal", "command", "cwd", "index")
_RESOURCE_COLUMNS = ("cpus", "mem", "gpus")
_ATTEMPT_COLUMNS = ("pilot", "started_at", "ended_at", "cpu_seconds", "max_rss_bytes")


def print_jobs(found: Iterable[JobRecord]) -> None:
    header = ("ID", "BATCH", "STATE", "EXIT", "ATTEMPTS", "TIME", "LEFT", "MEMORY", "PILOT", "JOB")
    print_table(header, map(_table_row, found))


def _table_row(job: JobRecord) -> tuple[object, ...]:
    last = job.attempts[-1] if job.attempts else None
    what = title(job)
    is_replaced = cause_of(job.reason) is JobCause.REPLACED
    if is_replaced or (job.reason and job.state != "Done" and job.exit_code is None):
        what += f"  # {job.reason}"
    use = shown_duration(job.seconds), shown_duration(job.seconds_left), shown_size(job.mem_used)
    return job.id, job.batch, job.state, job.exit_code, len(job.attempts), *use, last and last.pilot, what


def title(job: JobRecord) -> str:
    return printable(f"{job.name}: {job.command}" if job.name else job.command, 200)


def _run_time(attempt: AttemptRecord) -> str | None:
    if attempt.started_at is None or attempt.ended_at is None:
        return None
    return format_duration(attempt.ended_at - attempt.started_at)


def print_jobs_as_csv(jobs: Iterable[JobRecord]) -> None:
    rows = map(_csv_row, jobs)
    first = list(islice(rows, 1))  # So that an error comes before the header.
    header = [*_JOB_COLUMNS, *_RESOURCE_COLUMNS, "attempts", *_ATTEMPT_COLUMNS, "seconds", "params"]
    print_csv(chain([header], first, rows))


def _csv_row(job: JobRecord) -> list[object]:
    cells = [getattr(job, column) for column in _JOB_COLUMNS]
    cells += [*(job.resources.get(column, 0) for column in _RESOURCE_COLUMNS), len(job.attempts)]
    last = job.attempts[-1] if job.attempts else None
    cells += [*(getattr(last, column, None) for column in _ATTEMPT_COLUMNS), job.seconds]
    params = {name: printable(value) for name, value in job.params.items()}
    cells.append(json.dumps(params, ensure_ascii=False) if params else None)
    return [round(cell, 6) if isinstance(cell, float) else cell for cell in cells]


def print_job(job: JobRecord) -> None:
    fields = {
        "Job": f"{job.id}, of batch {job.batch}",
        "Name": job.name,
        "State": job.state,
        "Reason": job.reason,
        "Exit code": job.exit_code,
        "Signal": job.signal,
        "Command": job.command,
        "Folder": job.cwd,
        "Stdout": job.stdout,
        "Stderr": job.stderr,
        "Image": job.image,
        "Index": job.index,
        "Parameters": ", ".join(f"{name}={value}" for name, value in job.params.items()) or None,
        "Needs": ", ".join(describe_amount(name, amount) for name, amount in job.resources.items()),
        "Mem limit": job.max_mem and format_size(job.max_mem),
        "Tags": ", ".join(job.tags) or None,
        "Time guess": job.max_time and job.time and format_duration(job.time),
        "Time limit": job.time and format_duration(job.max_time or job.time),
        "Priority": job.priority or None,
    }
    for label, value in fields.items():
        if value is not None:
            print(f"{label + ':':<12}{printable(str(value))}")
    if job.attempts:
        print()
        print_table(
            _ATTEMPT_HEADER, (row for each in job.attempts for row in _attempt_rows(each, str(each.number)))
        )


def _attempt_rows(attempt: AttemptRecord, label: str) -> Iterator[tuple[object, ...]]:
    cpu, memory = shown_duration(attempt.cpu_seconds), shown_size(attempt.max_rss_bytes)
    if attempt.mem:
        memory = f"{memory or '-'} of {format_size(attempt.mem)}"
    pilot, assigned = attempt.pilot or None, shown_time(attempt.matched_at)
    beginning = label, pilot, assigned, attempt.outcome, attempt.exit_code
    yield *beginning, _run_time(attempt), cpu, memory, attempt.reason or ""
    for name, status in (attempt.containers or {}).items():
        took = status.started_at and status.ended_at and format_duration(status.ended_at - status.started_at)
        outcome = "" if status.started_at else "not started"
        yield f"  {name}", "", "", outcome, status.exit_code, took, "", "", ""
    for member in attempt.members or ():
        yield from _attempt_rows(member, f"  {member.role} {member.rank}")
