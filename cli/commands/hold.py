from msgspec import structs

from pilotage.cli.flags.common import Flags, change_flags, command, selection_flags, selection_from
from pilotage.cli.render.console import say
from pilotage.client import Client
from pilotage.core.model.states import ACTIVE
from pilotage.core.units import plural


@command("Keep jobs from starting.", selection_flags, change_flags)
def hold(client: Client, flags: Flags) -> None:
    """Keep jobs from starting until `pilotage release`. They are Blocked, and what comes after them waits.

    A job that is running goes on, and is held if it has to run again. IDS is a range of job IDs, as in 7,
    1-100 or 1,4,7-9, or the word all.

    \b
    Examples:
      pilotage hold 50-100
      pilotage hold --batch 2
    """
    selection = selection_from(client, flags, required=True)
    print(f"Held {plural(client.hold(selection), 'job')}.", flush=True)
    states = ACTIVE & (selection.states or ACTIVE)
    if states and (running := client.select(structs.replace(selection, states=states))):
        say(f"{plural(len(running), 'job')} had started, and will go on: `pilotage cancel` stops jobs.")
