from pilotage.cli.flags.common import Flags, command, json_flag
from pilotage.cli.render.console import print_records, say
from pilotage.cli.render.listings import print_pilots
from pilotage.client import Client


@command("List the pilots, with what they offer and use.", json_flag, only_reads=True)
def pilots(client: Client, flags: Flags) -> None:
    """List the pilots, past and present, with what they offer and use.

    A pilot is active, draining (it finishes its jobs and takes no more), quarantined (it gets no jobs,
    because its node seems broken), lost (it stopped answering) or ended.

    \b
    Example:
      pilotage pilots --json | jq -r 'select(.state == "quarantined") | .reason'
    """
    found = list(client.pilots())
    print_records(found, flags["json"], print_pilots)
    if client.stale and any(pilot.state not in ("lost", "ended") for pilot in found):
        say("No matcher answered, so this may be stale: the pilots may have left since.")
