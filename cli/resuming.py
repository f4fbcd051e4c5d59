"""The flags that say what becomes of Done jobs, and what `run` and `submit` print of a resume."""

import fcntl
import os
import stat
from collections.abc import Iterator

import click

from pilotage.cli.flags import Flags, together
from pilotage.cli.render.console import STDOUT
from pilotage.core.units import plural
from pilotage.records import Submission
from pilotage.submit.resume.terms import Choice

stale_flags = together(
    click.option("--redo", is_flag=True, help="Run again what is out of date, whatever that costs."),
    click.option("--keep-done", is_flag=True, help="Accept the results that are out of date, for good."),
)
_CHOICES = {"--fresh": Choice.FRESH, "--redo": Choice.REDO, "--keep-done": Choice.KEEP_DONE}


def choice_flag(flags: Flags) -> str | None:
    given = [flag for flag in _CHOICES if flags.get(flag[2:].replace("-", "_"))]
    if len(given) > 1:
        raise click.UsageError(f"{given[0]} and {given[1]} cannot be combined")
    return given[0] if given else None


def choice_from(flags: Flags) -> Choice:
    return _CHOICES.get(choice_flag(flags) or "", Choice.ASK)


def stdout_starts_empty() -> bool:
    """A new file or a pipe needs the whole result. A terminal, or a log that grows, has had part of it."""
    mode = os.fstat(STDOUT).st_mode
    if stat.S_ISREG(mode):
        return not fcntl.fcntl(STDOUT, fcntl.F_GETFL) & os.O_APPEND
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def kept_line(kept: int, total: int) -> str:
    return f"Resuming: kept {plural(kept, 'job')} already Done, {total - kept:,} to run."


def resume_lines(submission: Submission, *, offer_fresh: bool) -> Iterator[str]:
    if submission.resumed or submission.notes:
        offer = " Use --fresh to run everything." if offer_fresh and submission.kept else ""
        yield kept_line(submission.kept, len(submission.ids)) + offer
    yield from submission.notes
    if submission.retired:
        yield f"Dropped {plural(submission.retired, 'unfinished job')} of an earlier version of this work."
