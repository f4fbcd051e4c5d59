import click

from pilotage.cli.flags.common import Flags, command
from pilotage.client import Client
from pilotage.core.units import plural


@command("Let a pilot finish its jobs and leave.", click.argument("name"))
def drain(client: Client, flags: Flags) -> None:
    """Ask a pilot to take no more jobs, finish those that it runs, and leave.

    NAME is a pilot's name, or its ID from `pilotage pilots --json`. A matcher must be running.

    \b
    Example:
      pilotage drain node17
    """
    print(f"Asked {plural(client.drain(flags['name']), 'pilot')} to finish the running jobs and leave.")
