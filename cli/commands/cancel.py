from pilotage.cli.flags.common import Flags, change_flags, command, selection_flags, selection_from
from pilotage.client import Client
from pilotage.core.units import plural


@command("Stop jobs that have not ended.", selection_flags, change_flags)
def cancel(client: Client, flags: Flags) -> None:
    """Stop jobs, whether they wait or run, and mark them Killed. Jobs that have ended stay as they are.

    IDS is a range of job IDs, as in 7, 1-100 or 1,4,7-9, or the word all.

    \b
    Examples:
      pilotage cancel 7
      pilotage cancel --batch 2 --state Waiting
      pilotage cancel --name 'align*' --where sample=s7
    """
    count = client.cancel(selection_from(client, flags, required=True))
    print(f"Cancelled {plural(count, 'job')}.")
