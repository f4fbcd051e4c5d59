from pilotage.cli.flags.common import (
    Flags,
    change_flags,
    command,
    flag,
    selection_flags,
    selection_from,
    size_flags,
)
from pilotage.cli.render.console import say
from pilotage.client import Client
from pilotage.core.text import printable
from pilotage.core.units import plural


@command(
    "Queue unsuccessful jobs again.",
    selection_flags,
    flag("--done", "Run Done jobs again too, and every job that comes after the chosen ones."),
    size_flags,
    change_flags,
)
def retry(client: Client, flags: Flags) -> None:
    """Queue Failed, Killed and Skipped jobs again, together with the jobs that come after them.

    IDS is a range of job IDs, as in 7, 1-100 or 1,4,7-9, or the word all.

    \b
    Examples:
      pilotage retry --state Failed --mem 8G
      pilotage retry --where sample=liver --done
    """
    selection = selection_from(client, flags, required=True)
    count = client.retry(selection, **{name: flags[name] for name in ("done", "cpus", "mem", "gpus", "time")})
    print(f"Queued {plural(count, 'job')} again.", flush=True)
    if not count and (chosen := client.select(selection)):
        say(printable(client.why(chosen.first())))
        if not flags["done"] and client.select(chosen, state="Done"):
            say("With --done, a Done job runs again too.")
