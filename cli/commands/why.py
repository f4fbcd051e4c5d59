from pilotage.cli.flags.common import Flags, command, job_argument
from pilotage.client import Client
from pilotage.core.text import printable


@command("Say why a job is in its state.", job_argument, only_reads=True)
def why(client: Client, flags: Flags) -> None:
    """Say why a job is in its state, and what would let it go on.

    \b
    Example:
      pilotage why 7
    """
    for line in client.why(flags["job"]).split("\n"):
        print(printable(line))
