from pilotage.cli.flags.common import Flags, command, json_flag
from pilotage.cli.render.console import print_records, say, warn_if_stale
from pilotage.cli.render.hooks import hook_lines
from pilotage.cli.render.listings import print_batches
from pilotage.client import Client


@command("List the batches, with their sources and counts.", json_flag, only_reads=True)
def batches(client: Client, flags: Flags) -> None:
    """List the batches, with their sources and counts. A batch is the jobs of one `run` or `submit`.

    \b
    Example:
      pilotage batches
    """
    found = list(client.batches())
    print_records(found, flags["json"], print_batches)
    if not flags["json"]:
        say(*hook_lines((batch.on_end for batch in found if batch.on_end), with_output=False))
    warn_if_stale(client.stale, *(batch.jobs for batch in found))
