"""The flags that say what becomes of Done jobs."""

import click

from pilotage.cli.flags.common import Flags, flag, together
from pilotage.submit.resume.terms import Choice

stale_flags = together(
    flag("--redo", "Run the Done jobs that are out of date again, without asking what that may cost."),
    flag("--keep-done", "Keep the results of the Done jobs that are out of date, now and in later runs."),
)
_CHOICES = {"--fresh": Choice.FRESH, "--redo": Choice.REDO, "--keep-done": Choice.KEEP_DONE}


def choice_flag(flags: Flags) -> str | None:
    given = [name for name in _CHOICES if flags.get(name[2:].replace("-", "_"))]
    if len(given) > 1:
        raise click.UsageError(f"{given[0]} and {given[1]} cannot be combined")
    return given[0] if given else None


def choice_from(flags: Flags) -> Choice:
    return _CHOICES.get(choice_flag(flags) or "", Choice.ASK)
