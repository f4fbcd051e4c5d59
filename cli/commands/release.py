from pilotage.cli.flags.common import Flags, change_flags, command, selection_flags, selection_from
from pilotage.client import Client
from pilotage.core.units import plural


@command("Let held jobs start.", selection_flags, change_flags)
def release(client: Client, flags: Flags) -> None:
    """Undo `pilotage hold`. A job that also waits for other jobs stays Blocked until those have ended.

    IDS is a range of job IDs, as in 7, 1-100 or 1,4,7-9, or the word all.

    \b
    Example:
      pilotage release all
    """
    print(f"Released {plural(client.release(selection_from(client, flags, required=True)), 'job')}.")
