"""What `show` prints."""

from collections.abc import Iterator

from pilotage.cli.render.console import print_table, shown_time
from pilotage.cli.render.job_lists import run_time
from pilotage.core.model.resources import describe_amount
from pilotage.core.text import printable
from pilotage.core.units import format_duration, format_size
from pilotage.records import AttemptRecord, JobRecord

_ATTEMPT_HEADER = ("ATTEMPT", "PILOT", "ASSIGNED", "OUTCOME", "EXIT", "TIME", "CPU TIME", "MEMORY", "REASON")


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
    pilot, assigned = attempt.pilot or None, shown_time(attempt.matched_at)
    beginning = label, pilot, assigned, attempt.outcome, attempt.exit_code
    yield *beginning, run_time(attempt), cpu, memory, attempt.reason or ""
    for name, status in (attempt.containers or {}).items():
        took = status.started_at and status.ended_at and format_duration(status.ended_at - status.started_at)
        outcome = "" if status.started_at else "not started"
        yield f"  {name}", "", "", outcome, status.exit_code, took, "", "", ""
    for member in attempt.members or ():
        yield from _attempt_rows(member, f"  {member.role} {member.rank}")
