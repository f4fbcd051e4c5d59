from pilotage.cli.flags.common import Flags, command, json_flag
from pilotage.cli.render.console import print_records, warn_if_stale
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
    warn_if_stale(client.stale, *(batch.jobs for batch in found))
