from pilotage.cli.flags.common import Flags, command, json_flag
from pilotage.cli.render.console import print_json, warn_if_stale
from pilotage.cli.render.listings import print_status
from pilotage.client import Client


@command("Count the jobs in each state.", json_flag, only_reads=True)
def status(client: Client, flags: Flags) -> None:
    """Count the jobs and the pilots in each state, and say whether a matcher is running.

    Each unfinished batch, up to ten, has a line with its elapsed time and an estimate of its time left.

    \b
    Example:
      pilotage status --json | jq .jobs.Failed
    """
    found = client.status()
    if flags["json"]:
        print_json([found])
    else:
        print_status(found)
    warn_if_stale(client.stale, found.jobs)
