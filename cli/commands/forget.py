import click

from pilotage.cli.flags.common import Flags, change_flags, command
from pilotage.cli.render.console import say
from pilotage.client import Client
from pilotage.core.text import printable
from pilotage.core.units import plural

_KEPT_SHOWN = 10


@command(
    "Delete finished batches and their output.",
    click.argument("batches", nargs=-1, required=True, metavar="BATCHES"),
    change_flags,
)
def forget(client: Client, flags: Flags) -> None:
    """Delete finished batches, with the output that the state folder keeps for them.

    BATCHES are numbers from `pilotage batches`, as in 2, 1-5 or 1,4,7-9, or the word all for every batch that
    has ended. Jobs that a later batch has resumed stay. The others are gone from the record, also those that
    a batch kept from an earlier one, so the same work would run anew.

    \b
    Examples:
      pilotage forget 2
      pilotage forget all
    """
    from pilotage.batches.forgetting import forget as forget_batches

    done = forget_batches(client.channel, ",".join(flags["batches"]))
    if not done.batches:
        print("Forgot nothing.")
    else:
        noun, whose = ("batch", "Its") if len(done.batches) == 1 else ("batches", "Their")
        print(f"Forgot {noun} {printable(str(done.batches), 200)} and {plural(done.jobs, 'job')}.")
        resumed = f"{whose} jobs stay, since a later batch has resumed them."
        say("The same work would now run anew." if done.jobs else resumed)
    say(*(f"Kept: {why}." for why in done.kept[:_KEPT_SHOWN]))
    if rest := done.kept[_KEPT_SHOWN:]:
        say(f"Kept {len(rest):,} more: `pilotage batches` lists them.")
