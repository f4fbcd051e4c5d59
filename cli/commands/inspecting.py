"""`pilotage show`, `why` and `logs`."""

from collections.abc import Iterator
from typing import Any

import click

from pilotage.cli.commands.jobs import run_time
from pilotage.cli.flags import folder_flags, json_flag, open_reader, selection_flags, selection_from
from pilotage.cli.render.console import (
    STDOUT,
    print_json,
    print_table,
    say,
    shown_time,
    warn_if_stale,
    write_all,
)
from pilotage.core.model.ids import MAX_JOB_ID
from pilotage.core.model.resources import describe_amount
from pilotage.core.text import printable
from pilotage.core.units import format_duration, format_size
from pilotage.records import AttemptRecord, JobRecord


def _job_id(word: str) -> int:
    if not (word.isdecimal() and 0 < int(word) <= MAX_JOB_ID):
        raise ValueError(f"{word!r} is not the number of one job; `pilotage jobs` takes several")
    return int(word)


_job_argument = click.argument("job", type=_job_id, metavar="ID")
_ATTEMPT_HEADER = ("ATTEMPT", "PILOT", "MATCHED", "OUTCOME", "EXIT", "TIME", "CPU", "MEMORY", "REASON")


@click.command(short_help="Show one job with its history.")
@_job_argument
@json_flag
@folder_flags
def show(**flags: Any) -> None:
    """Show one job, and every attempt to run it.

    \b
    Example:
      pilotage show 7
    """
    with open_reader(flags) as client:
        job = client.job(flags["job"])
        if flags["as_json"]:
            print_json([job.as_json()])
        else:
            _print_job(job)
        warn_if_stale(client.stale, job.state in ("Matched", "Running"))


def _print_job(job: JobRecord) -> None:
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
        "Tags": ", ".join(job.tags) or None,
        "Time limit": job.time and format_duration(job.time),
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
    cpu = None if attempt.cpu_seconds is None else format_duration(attempt.cpu_seconds)
    memory = None if attempt.max_rss_bytes is None else format_size(attempt.max_rss_bytes)
    beginning = (
        label,
        attempt.pilot or None,
        shown_time(attempt.matched_at),
        attempt.outcome,
        attempt.exit_code,
    )
    yield *beginning, run_time(attempt), cpu, memory, attempt.reason or ""
    for name, status in (attempt.containers or {}).items():
        took = status.started_at and status.ended_at and format_duration(status.ended_at - status.started_at)
        yield (
            f"  {name}",
            "",
            "",
            "" if status.started_at else "not started",
            status.exit_code,
            took,
            "",
            "",
            "",
        )
    for member in attempt.members or ():
        yield from _attempt_rows(member, f"  {member.role} {member.rank}")


@click.command(short_help="Say why a job is where it is.")
@_job_argument
@folder_flags
def why(**flags: Any) -> None:
    """Say why a job is in its state, and what would move it.

    \b
    Example:
      pilotage why 7
    """
    with open_reader(flags) as client:
        for line in client.why(flags["job"]).split("\n"):
            print(printable(line))


@click.command(short_help="Print jobs' output.")
@selection_flags
@click.option("--stderr", is_flag=True, help="Print their stderr instead of their stdout.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Of this attempt, not the last.")
@click.option("--container", metavar="NAME", help="Of this container of a pod, or this role of a gang.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the jobs are final.")
@folder_flags
def logs(**flags: Any) -> None:
    """Print jobs' output, byte for byte, in ID order. IDS is a range, as in 7, 1-100 or all.

    \b
    Examples:
      pilotage logs 7 --follow
      pilotage logs --state Failed --stderr
    """
    selection = selection_from(flags, required=True)
    with open_reader(flags) as client:
        choices = {name: flags[name] for name in ("stderr", "attempt", "container", "follow")}
        # Like `wait`, following outlasts a matcher that is only suspended.
        settings = client.settings
        patience = max(settings.request_timeout, settings.matcher_timeout if flags["follow"] else 0)
        with client.channel.patience(lambda silence: silence > patience):
            for piece in client.logs(selection, **choices, on_notice=say):
                write_all(STDOUT, piece)
