import math
import sys

import click

from pilotage.cli.commands.wait import wait_for
from pilotage.cli.flags.common import Flags, change_flags, command, flag, json_flag
from pilotage.cli.flags.work import WorkCommand, choice_flag, choice_from, stale_flags, work_flags, work_from
from pilotage.cli.render.console import print_json, say
from pilotage.cli.render.summary import resume_lines
from pilotage.client import Client
from pilotage.core.model.spec import Work
from pilotage.core.text import printable
from pilotage.core.units import plural


@command(
    "Queue jobs, to be run later.",
    flag("--wait", "Then wait for the jobs, as `pilotage wait` does."),
    flag("--resume", "Keep the Done jobs of the same work, and queue only the rest."),
    stale_flags,
    flag("--dry-run", "Show the commands that would be queued, and queue nothing."),
    json_flag,
    work_flags,
    change_flags,
    cls=WorkCommand,
)
def submit(client: Client, flags: Flags) -> int:
    """Queue jobs as one batch: either all of them are queued, or none is.

    They run when a pilot joins, or under `pilotage run`. The work is given as for `run`: a FILE, or a
    command after --. FILE is a task list (one bash command on each line; - reads stdin), a batch script
    with #SBATCH lines and its arguments, a workflow (*.yaml) or DIRAC's JDL (*.jdl). --redo and --keep-done
    imply --resume.

    \b
    Examples:
      pilotage submit tasks.txt --mem 4G --time 1h
      pilotage submit --array 1-100 --json -- ./sim {index}
      pilotage submit --after 1-100 --wait -- ./merge
    """
    if flags["dry_run"] and flags["json"]:
        raise click.UsageError("--dry-run and --json cannot be combined: there would be no batch to describe")
    if (work := work_from(flags, client)) is None:
        raise click.UsageError("WORK is missing: give a file, - for stdin, or a command after --")
    say(*work.notices)
    if work.is_batch_script:
        _mention_padded_time(work, client)
    choice = choice_from(flags) if flags["resume"] or choice_flag(flags) else None
    if flags["dry_run"]:
        from pilotage.cli.render.plan import show_plan

        return show_plan(client, work, choice)
    submission = client.submit_work(work, choice=choice)
    say(*resume_lines(submission, offer_fresh=False), *submission.warnings)
    ids = submission.ids
    if flags["json"]:
        print_json([submission.as_json()])
    else:
        shown_ids = f"{'ID' if len(ids) == 1 else 'IDs'} {printable(str(ids), 200)}"
        print(f"Batch {submission.batch}: {plural(len(ids), 'job')}, {shown_ids}")
    sys.stdout.flush()
    if client.has_unserved_fleets():
        say("No matcher runs, so the fleets ask for nothing until `pilotage matcher start --detach`.")
    return wait_for(client, flags, ids, submission.batch, None) if flags["wait"] else 0


def _mention_padded_time(work: Work, client: Client) -> None:
    """It is no error, since a pilot with more time may yet join."""
    from pilotage.inputs.formats.batch_script.allocation import time_left, time_problem

    needs = work.stages[0].template.needs
    if not (needs.time or needs.min_time):
        return
    times = [fleet.walltime for fleet in client.fleets() if fleet.state != "removed"]
    times += [pilot.seconds_left or math.inf for pilot in client.pilots() if pilot.state == "active"]
    if problem := time_problem(work, max(times) if times else time_left(None)):
        say(f"The jobs will wait: {problem}.")
