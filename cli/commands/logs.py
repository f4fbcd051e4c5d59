import click

from pilotage.cli.flags.common import Flags, command, flag, selection_flags, selection_from
from pilotage.cli.render.console import STDOUT, say
from pilotage.client import Client
from pilotage.core.process.streams import write_all


@command(
    "Print jobs' output.",
    selection_flags,
    flag("--stderr", "Print the jobs' stderr instead of their stdout."),
    flag("--attempt N", "Print the output of this attempt instead of the last.", type=click.IntRange(min=1)),
    flag("--container NAME", "Print only the output of this container of a pod, or this role of a gang."),
    flag("--follow", "Go on printing until the jobs have ended.", "-f"),
    only_reads=True,
)
def logs(client: Client, flags: Flags) -> None:
    """Print jobs' output, byte for byte, in the order of their IDs.

    IDS is a range of job IDs, as in 7, 1-100 or 1,4,7-9, or the word all. Output that went to the file of
    --stdout or --stderr is read from there.

    \b
    Examples:
      pilotage logs 7 --follow
      pilotage logs --state Failed --stderr
    """
    choices = {name: flags[name] for name in ("stderr", "attempt", "container", "follow")}
    for piece in client.logs(selection_from(client, flags, required=True), **choices, on_notice=say):
        write_all(STDOUT, piece)
