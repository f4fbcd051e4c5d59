"""`pilotage submit` and `pilotage wait`."""

import sys
import time
from contextlib import suppress
from typing import Any

import click

from pilotage.cli.flags import (
    Flags,
    folder_flags,
    json_flag,
    open_client,
    selection_flags,
    selection_from,
    start_timeout_flag,
    take_over_flag,
)
from pilotage.cli.render.console import print_json, say
from pilotage.cli.render.progress import Display
from pilotage.cli.render.summary import detail_lines, headline
from pilotage.cli.resuming import choice_flag, choice_from, resume_lines, stale_flags
from pilotage.cli.work_flags import WorkCommand, work_flags, work_from
from pilotage.client import Client, selector
from pilotage.core.errors import PilotageError
from pilotage.core.model.fleets import FleetRow
from pilotage.core.model.ids import IdSet
from pilotage.core.protocol.requests import ListFleets
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.inputs.options.values import as_duration, parsed
from pilotage.progress import Vigil


@click.command(cls=WorkCommand, short_help="Queue WORK, all or nothing.")
@click.option("--wait", is_flag=True, help="Then wait for the jobs, as `pilotage wait` does.")
@click.option("--resume", is_flag=True, help="Keep what is Done of the same WORK, and queue only the rest.")
@stale_flags
@json_flag
@work_flags
@take_over_flag
@start_timeout_flag
@folder_flags
def submit(**flags: Any) -> int:
    """Queue WORK, all or nothing. It runs when a pilot joins, or under `pilotage run`.

    FILE is a task list (one bash command on each line; - for stdin), a workflow (*.yaml) or JDL (*.jdl).

    \b
    Examples:
      pilotage submit tasks.txt --mem 4G --time 1h
      pilotage submit --array 1-100 --json -- ./sim {index}
      pilotage submit --after 1-100 --wait -- ./merge
    """
    with open_client(flags) as client:
        if (work := work_from(flags, client)) is None:
            raise click.UsageError("WORK is missing: give a file, - for stdin, or a command after --")
        for notice in work.notices:
            say(notice)
        resumes = flags["resume"] or choice_flag(flags)
        submission = client.submit_work(work, choice=choice_from(flags) if resumes else None)
        for line in resume_lines(submission, offer_fresh=False):
            say(line)
        ids = submission.ids
        if flags["as_json"]:
            print_json([submission.as_json()])
        else:
            shown_ids = f"{'ID' if len(ids) == 1 else 'IDs'} {printable(str(ids), 200)}"
            print(f"Batch {submission.batch}: {plural(len(ids), 'job')}, {shown_ids}")
        sys.stdout.flush()
        if not client.knew_matcher and _has_fleets(client):
            say("No matcher runs, so the fleets ask for nothing until `pilotage matcher start --detach`.")
        return _wait_for(client, flags, ids, submission.batch, None) if flags["wait"] else 0


@click.command(short_help="Wait until jobs are final.")
@selection_flags
@click.option("--timeout", metavar="DURATION", help="Exit with 4 if they are not final by then.")
@folder_flags
def wait(**flags: Any) -> int:
    """Wait until jobs (by default, all) are final. Exits with 0 if every one is Done, else with 1.

    \b
    Example:
      pilotage wait --batch 2 --timeout 1h
    """
    timeout = parsed("timeout", as_duration, flags["timeout"])
    with open_client(flags) as client:
        began = time.monotonic()
        ids = Vigil(client, timeout).select(selection_from(flags))
        left = None if timeout is None else max(timeout - int(time.monotonic() - began), 0)
        return _wait_for(client, flags, ids, flags["batch"], left)


def _has_fleets(client: Client) -> bool:
    with suppress(PilotageError):  # The work is queued, and the exit code has to say so.
        return any(not fleet.removed for fleet in client.channel.read(ListFleets(), list[FleetRow]))
    return False


def _wait_for(client: Client, flags: Flags, ids: IdSet, batch: int | None, timeout: float | None) -> int:
    with Display(prints_output=False) as display:
        progress = client.wait(selector(ids), timeout, display.progress, display.notice)
    say(headline(progress))
    with client.channel.through_outages(say):
        for line in detail_lines(client, flags, ids, batch):
            say(line)
    return 0 if progress.all_done else 1
