from collections import Counter
from collections.abc import Iterator

import click

from pilotage.cli.flags.common import Flags, command, flag, json_flag, selection_flags, selection_from
from pilotage.cli.render.console import say, warn_if_stale
from pilotage.cli.render.results import in_columns, print_json_rows, print_results
from pilotage.cli.render.spreadsheet import print_csv
from pilotage.client import Client
from pilotage.tables.results import ResultRow


@command(
    "Print a table of jobs' parameters and results.",
    selection_flags,
    json_flag,
    flag("--csv", "Print CSV, for pandas, R or a spreadsheet."),
    only_reads=True,
)
def results(client: Client, flags: Flags) -> None:
    """Print a row for each job: its parameters, state, time and memory, and the last line that it printed.

    If that line is a JSON object, each of its fields is a column. Any other line is the column `output`.

    IDS is a range of job IDs, as in 7, 1-100 or 1,4,7-9. Without it, all jobs are listed but those that a
    resume has replaced.

    \b
    Examples:
      pilotage results --state Done --csv > results.csv
      pilotage results --batch 2 --json | jq -s 'min_by(.loss)'
    """
    if flags["json"] and flags["csv"]:
        raise click.UsageError("give only one of --json and --csv")
    states = Counter[str]()

    def counted() -> Iterator[ResultRow]:
        for row in client.results(selection_from(client, flags), on_notice=say):
            states[row["state"]] += 1
            yield row

    if flags["csv"]:
        print_csv(in_columns(counted()))
    else:
        (print_json_rows if flags["json"] else print_results)(counted())
    warn_if_stale(client.stale, states)
