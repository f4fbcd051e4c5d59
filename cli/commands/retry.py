from pilotage.cli.flags.common import Flags, change_flags, command, flag, selection_flags, selection_from
from pilotage.cli.render.console import say
from pilotage.client import Client
from pilotage.core.text import printable
from pilotage.core.units import plural


@command(
    "Queue unsuccessful jobs again.",
    selection_flags,
    flag("--cpus N", "Give each job this many CPUs from now on."),
    flag("--mem SIZE", "Give each job this much memory from now on."),
    flag("--time DURATION", "Give each job this time limit from now on."),
    change_flags,
)
def retry(client: Client, flags: Flags) -> None:
    """Queue Failed, Killed and Skipped jobs again, together with the jobs that come after them.

    IDS is a range of job IDs, as in 7, 1-100 or 1,4,7-9, or the word all.

    \b
    Example:
      pilotage retry --state Failed --mem 8G
    """
    selection = selection_from(client, flags, required=True)
    count = client.retry(selection, cpus=flags["cpus"], mem=flags["mem"], time=flags["time"])
    print(f"Queued {plural(count, 'job')} again.", flush=True)
    if not count and (chosen := client.select(selection)):
        say(printable(client.why(chosen.first())))
