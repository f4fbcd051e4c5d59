import click

from pilotage.cli.flags.common import Flags, change_flags, command
from pilotage.cli.render.console import say
from pilotage.client import Client
from pilotage.core.units import plural


@command("Delete a finished batch and its output.", click.argument("batch", type=int), change_flags)
def forget(client: Client, flags: Flags) -> None:
    """Delete a finished batch, with the output that the state folder keeps for it.

    BATCH is its number, as `pilotage batches` shows it. Jobs that a later batch has resumed stay. The others
    are gone from the record, also those that it kept from an earlier batch, so the same work would run anew.

    \b
    Example:
      pilotage forget 2
    """
    count = client.forget(flags["batch"])
    print(f"Forgot batch {flags['batch']} and {plural(count, 'job')}.")
    say(
        "The same work would now run anew."
        if count
        else "Its jobs stay, since a later batch has resumed them."
    )
