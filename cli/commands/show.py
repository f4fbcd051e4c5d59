from pilotage.cli.flags.common import Flags, command, job_argument, json_flag
from pilotage.cli.render.console import print_json, warn_if_stale
from pilotage.cli.render.jobs import print_job
from pilotage.client import Client


@command("Show one job with its history.", job_argument, json_flag, only_reads=True)
def show(client: Client, flags: Flags) -> None:
    """Show one job: its command, folder and needs, and every attempt to run it.

    \b
    Example:
      pilotage show 7
    """
    job = client.job(flags["job"])
    if flags["json"]:
        print_json([job])
    else:
        print_job(job)
    warn_if_stale(client.stale, {job.state: 1})
