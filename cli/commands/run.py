"""`pilotage run`."""

import os
from typing import Any

import click
from msgspec import structs

from pilotage.cli.flags import (
    SETTING_PREFIX,
    Flags,
    folder_flags,
    matcher_flags,
    open_client,
    pilot_flags,
    start_timeout_flag,
)
from pilotage.cli.render.console import say
from pilotage.cli.render.progress import Display
from pilotage.cli.render.summary import detail_lines, headline
from pilotage.cli.resuming import choice_flag, choice_from, resume_lines, stale_flags, stdout_starts_empty
from pilotage.cli.work_flags import WorkCommand, work_flags, work_from
from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.model.spec import Work
from pilotage.records import Submission


class _RunDisplay(Display):
    def submitted(self, submission: Submission) -> None:
        for line in resume_lines(submission, offer_fresh=True):
            self.notice(line)


@click.command(cls=WorkCommand, short_help="Start a matcher and pilots, run WORK, and stop them.")
@click.option(
    "-j",
    "--jobs",
    SETTING_PREFIX + "cpus",
    type=click.FloatRange(0.001, 1e6),
    metavar="N",
    help="CPUs for each pilot. [default: all that it has]",
)
@click.option("-q", "--quiet", is_flag=True, help="Do not print the jobs' output; it is still kept.")
@click.option("--fresh", is_flag=True, help="Run everything, also what is Done.")
@stale_flags
@click.option("--dry-run", is_flag=True, help="Show the plan and do nothing.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Try only the first N jobs.")
@click.option("--in-rounds", is_flag=True, hidden=True, help="For until-done.sbatch.")
@work_flags
@pilot_flags
@matcher_flags
@start_timeout_flag
@folder_flags
def run(**flags: Any) -> int:
    """Start a matcher and pilots, run WORK, and stop them. In a Slurm allocation every node gets a pilot.

    FILE is a task list (one bash command on each line; - for stdin), a workflow (*.yaml) or DIRAC's JDL
    (*.jdl). With no WORK, run whatever is queued. Running the same WORK again resumes it: a Done job is kept
    unless its program, its input or a variable that it mentions has changed, or its output is gone.

    \b
    Examples:
      pilotage run tasks.txt -j 8 --retries 2
      pilotage run --array 1-100 --cpus 4 -- ./sim {index}
      pilotage run --each inputs.txt --stdout 'out/{stem}.txt' -- wc -l {}
      pilotage run --table samples.csv -- ./align {sample} --rate {rate}
      pilotage run --param n=1,2,4 --param mode=fast,exact -- ./fit {n} {mode}
      pilotage run workflow.yaml --dry-run
    """
    with open_client(flags) as client:
        work = work_from(flags, client)
        if (flag := choice_flag(flags) or "--dry-run" * flags["dry_run"]) and work is None:
            raise click.UsageError(f"{flag} needs WORK")
        if work and work.key is None and flags["in_rounds"]:
            # Under --fresh it runs whatever ran before, and yet a requeued allocation goes on with it.
            work = structs.replace(work, key=f"rounds of {os.environ.get('SLURM_JOB_ID')}")
            flags |= {"fresh": True, "redo": False, "keep_done": False}
        for notice in work.notices if work else ():
            say(notice)
        if work is None or not flags["dry_run"]:
            return _see_through(client, work, flags)
        return _show_plan(client, work, flags)


def _show_plan(client: Client, work: Work, flags: Flags) -> int:
    from pilotage.cli.render.plan import plan_lines
    from pilotage.submit.resume.plan import plan_for

    terms = client.terms(choice_from(flags), flags["limit"])
    plan = plan_for(client.channel, work, terms)
    # A registry is asked only if its answer can change the plan.
    if plan.verdict.kept and any(stage.template.images for stage in work.stages):
        work, notes = client.with_digests(work)
        for note in notes:
            say(note)
        plan = plan_for(client.channel, work, terms)
    for line in plan_lines(work, flags["limit"], plan):
        print(line)
    if plan.verdict.refusal:
        raise InputError(plan.verdict.refusal)
    return 0


def _see_through(client: Client, work: Work | None, flags: Flags) -> int:
    from pilotage.run.command import run as run_work

    with _RunDisplay(prints_output=not flags["quiet"]) as display:
        result = run_work(
            client,
            work,
            display,
            quiet=flags["quiet"],
            prints_kept=stdout_starts_empty(),
            choice=choice_from(flags),
            limit=flags["limit"],
        )
    say(headline(result.progress))
    for line in detail_lines(client, flags, result.ids, result.batch):
        say(line)
    if result.stopped:
        again = (
            f"Run the same command again{', without --fresh,' * flags['fresh']} to resume."
            if work and work.key
            else "`pilotage run` goes on with it."
        )
        is_up_to_user = result.progress.unfinished and not flags["in_rounds"]
        say(f"The run ended early: {result.stopped}." + (f" {again}" if is_up_to_user else ""))
    return result.exit_code
