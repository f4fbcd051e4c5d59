"""`pilotage jobs`: as a table, as JSON, as CSV or as a task list. All of them stream."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from pilotage.cli.flags import folder_flags, json_flag, open_reader, selection_flags, selection_from
from pilotage.cli.render.console import print_json, print_table, warn_if_stale
from pilotage.cli.render.task_lines import obstacle, task_line
from pilotage.client import Client
from pilotage.core.model.causes import JobCause, cause_of
from pilotage.core.model.spec import Blanks
from pilotage.core.protocol.requests import Selector
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.inputs.options.values import current_folder
from pilotage.records import AttemptRecord, JobRecord

_JOB_COLUMNS = ("id", "batch", "name", "state", "reason", "exit_code", "signal", "command", "cwd", "index")
_RESOURCE_COLUMNS = ("cpus", "mem", "gpus")
_ATTEMPT_COLUMNS = ("pilot", "started_at", "ended_at", "cpu_seconds", "max_rss_bytes")


@click.command(short_help="List jobs.")
@selection_flags
@json_flag
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@click.option("--commands", is_flag=True, help="Print their commands, as a task list.")
@folder_flags
def jobs(**flags: Any) -> None:
    """List jobs (by default, all) in ID order. IDS is a range, as in 7, 1-100 or 1,4,7-9.

    \b
    Examples:
      pilotage jobs --state Failed
      pilotage jobs --batch 2 --csv > results.csv
      pilotage jobs --state Failed --commands > failed.txt
    """
    if flags["as_json"] + flags["as_csv"] + flags["commands"] > 1:
        raise click.UsageError("give only one of --json, --csv and --commands")
    with open_reader(flags) as client:
        if flags["commands"]:
            _print_commands(client, selection_from(flags))
        else:
            printer = _print_records if flags["as_json"] else _print_csv if flags["as_csv"] else _print_table
            printer(_noting_staleness(client, selection_from(flags)))


def _noting_staleness(client: Client, selection: Selector) -> Iterator[JobRecord]:
    active = 0
    for job in client.jobs(selection):
        active += job.state in ("Matched", "Running")
        yield job
    warn_if_stale(client.stale, active)


def _print_records(found: Iterable[JobRecord]) -> None:
    print_json(job.as_json() for job in found)


def _print_table(found: Iterable[JobRecord]) -> None:
    print_table(("ID", "BATCH", "STATE", "EXIT", "TRIES", "TIME", "PILOT", "JOB"), map(_table_row, found))


def _table_row(job: JobRecord) -> tuple[object, ...]:
    last = job.attempts[-1] if job.attempts else None
    what = printable(f"{job.name}: {job.command}" if job.name else job.command, 200)
    if cause_of(job.reason) is JobCause.REPLACED or (
        job.reason and job.state != "Done" and job.exit_code is None
    ):
        what += f"  # {job.reason}"
    return (
        job.id,
        job.batch,
        job.state,
        job.exit_code,
        len(job.attempts),
        last and run_time(last),
        last and last.pilot,
        what,
    )


def run_time(attempt: AttemptRecord) -> str | None:
    seconds = _seconds(attempt)
    return None if seconds is None else format_duration(seconds)


def _seconds(attempt: AttemptRecord) -> float | None:
    if attempt.started_at is None or attempt.ended_at is None:
        return None
    return attempt.ended_at - attempt.started_at


def _print_csv(found: Iterator[JobRecord]) -> None:
    import csv
    import json
    from itertools import chain, islice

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


def _print_commands(client: Client, selection: Selector) -> None:
    folder = current_folder()
    for page in client.pages(selection):
        for job in page.jobs:
            template = page.parts[job.part][1]
            if what := obstacle(template):
                click.echo(f"job {job.id} is {what}, which no line can run; use `pilotage retry`", err=True)
                line = b'echo "job %d is %s" >&2; exit 1' % (job.id, what.encode())
            else:
                attempt = job.attempts[-1].number if job.attempts else 1
                line = task_line(template, Blanks(job.row, job.index, job.id, attempt), folder)
            sys.stdout.buffer.write(line + b"\n")
