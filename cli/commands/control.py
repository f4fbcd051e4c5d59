"""`pilotage cancel`, `retry`, `forget` and `drain`."""

from typing import Any

import click

from pilotage.cli.flags import (
    folder_flags,
    open_client,
    selection_flags,
    selection_from,
    start_timeout_flag,
    take_over_flag,
    together,
)
from pilotage.cli.render.console import say
from pilotage.core.text import printable
from pilotage.core.units import plural

# With no matcher running, these commands start one for the moment.
_changing_flags = together(take_over_flag, start_timeout_flag, folder_flags)


@click.command(short_help="Kill unfinished jobs.")
@selection_flags
@_changing_flags
def cancel(**flags: Any) -> None:
    """Kill jobs, waiting or running. Those that are final stay as they are.

    \b
    Examples:
      pilotage cancel 7
      pilotage cancel --batch 2 --state Waiting
    """
    selection = selection_from(flags, required=True)
    with open_client(flags) as client:
        print(f"Cancelled {plural(client.cancel(selection), 'job')}.")


@click.command(short_help="Queue unsuccessful jobs again.")
@selection_flags
@click.option("--cpus", metavar="N", help="With this many CPUs.")
@click.option("--mem", metavar="SIZE", help="With this much memory.")
@click.option("--time", metavar="DURATION", help="With this time limit.")
@_changing_flags
def retry(**flags: Any) -> None:
    """Queue Failed, Killed and Skipped jobs again, and the jobs that come after them.

    \b
    Example:
      pilotage retry --state Failed --mem 8G
    """
    selection = selection_from(flags, required=True)
    with open_client(flags) as client:
        count = client.retry(selection, cpus=flags["cpus"], mem=flags["mem"], time=flags["time"])
        print(f"Queued {plural(count, 'job')} again.", flush=True)
        if not count and (chosen := client.select(selection)):
            say(printable(client.why(chosen.first())))


@click.command(short_help="Drop a finished batch and its output.")
@click.argument("batch", type=int)
@_changing_flags
def forget(**flags: Any) -> None:
    """Drop a finished batch and its output. Jobs that a later batch resumed stay.

    \b
    Example:
      pilotage forget 2
    """
    with open_client(flags) as client:
        print(f"Forgot batch {flags['batch']} and {plural(client.forget(flags['batch']), 'job')}.")


@click.command(short_help="Let a pilot finish its jobs and leave.")
@click.argument("name")
@folder_flags
def drain(**flags: Any) -> None:
    """Let the pilots of this NAME (or this ID) finish their jobs and leave.

    \b
    Example:
      pilotage drain node17
    """
    with open_client(flags) as client:
        print(f"Draining {plural(client.drain(flags['name']), 'pilot')}.")
