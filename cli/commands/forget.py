import click

from pilotage.cli.flags.common import Flags, change_flags, command
from pilotage.client import Client
from pilotage.core.units import plural


@command("Delete a finished batch and its output.", click.argument("batch", type=int), change_flags)
def forget(client: Client, flags: Flags) -> None:
    """Delete a finished batch, with the output that the state folder keeps for it.

    BATCH is its number, as `pilotage batches` shows it. Jobs that a later batch has resumed stay.

    \b
    Example:
      pilotage forget 2
    """
    print(f"Forgot batch {flags['batch']} and {plural(client.forget(flags['batch']), 'job')}.")
