from collections import Counter
from collections.abc import Iterator

import click

from pilotage.cli.flags.common import Flags, command, flag, json_flag, selection_flags, selection_from
from pilotage.cli.render.console import print_records, warn_if_stale
from pilotage.cli.render.jobs import print_jobs, print_jobs_as_csv
from pilotage.cli.render.task_lines import print_task_list
from pilotage.client import Client
from pilotage.records import JobRecord
from pilotage.tables.sorting import SORT_KEYS


@command(
    "List jobs.",
    selection_flags,
    flag("--sort KEY", f"Sort by one of {', '.join(SORT_KEYS)}. With -KEY, the largest come first."),
    json_flag,
    flag("--csv", "Print CSV, for a spreadsheet."),
    flag("--commands", "Print a task list that does the same work from the current folder."),
    only_reads=True,
)
def jobs(client: Client, flags: Flags) -> None:
    """List jobs in the order of their IDs, each with its state and its last attempt.

    TIME is how long that attempt has run, and LEFT the time until a running job reaches its limit.

    IDS is a range of job IDs, as in 7, 1-100 or 1,4,7-9. Without it, all jobs are listed.

    \b
    Examples:
      pilotage jobs --state Failed
      pilotage jobs --state Running --sort -mem
      pilotage jobs --batch 2 --csv > jobs.csv
      pilotage jobs --state Failed --commands > failed.txt
    """
    if flags["json"] + flags["csv"] + flags["commands"] > 1:
        raise click.UsageError("give only one of --json, --csv and --commands")
    if flags["commands"] and flags["sort"] is not None:
        raise click.UsageError("--commands keeps the order of the IDs, so it cannot take --sort")
    selection, states = selection_from(client, flags), Counter[str]()

    def counted() -> Iterator[JobRecord]:
        for job in client.jobs(selection, sort=flags["sort"]):
            states[job.state] += 1
            yield job

    if flags["commands"]:
        print_task_list(client.pages(selection))
    else:
        print_records(counted(), flags["json"], print_jobs_as_csv if flags["csv"] else print_jobs)
        warn_if_stale(client.stale, states)
