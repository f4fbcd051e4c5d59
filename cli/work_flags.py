"""WORK and the job options, as `run` and `submit` take them."""

import os
import stat
from contextlib import suppress

import click

from pilotage.cli.flags import Flags, together
from pilotage.client import Client, selector
from pilotage.core.model.spec import Work
from pilotage.core.text import printable
from pilotage.inputs import work as forms
from pilotage.inputs.options.job_options import OPTION_KEYS, JobOptions, job_options
from pilotage.inputs.options.values import as_words

_SWEEPS = ("array", "table", "each", "param")
_PATH = click.Path(readable=False)


class WorkCommand(click.Command):
    """Passes what follows `--` as `command`, since click would not tell `-- CMD` from FILE."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["command"] = args[at + 1 :] if at < len(args) else None
        return rest


work_flags = together(
    click.argument("files", nargs=-1, type=_PATH, metavar="[FILE | -- CMD ARG...]"),
    click.option(
        "--array", metavar="RANGE", help="One job for each {index}, as in 1-100, 0-99:3 or 1,4,7-9."
    ),
    click.option("--table", type=_PATH, metavar="FILE", help="One job for each CSV or TSV row, as {column}."),
    click.option(
        "--each", type=_PATH, metavar="FILE", help="One job for each line, as {}, {name} and {stem}."
    ),
    click.option(
        "--param", multiple=True, metavar="NAME=a,b", help="One job for each combination, as {NAME}."
    ),
    click.option("--name", metavar="NAME", help="What to call each job."),
    click.option("--env", multiple=True, metavar="K=V", help="Set a variable. Repeatable."),
    click.option("--cwd", type=_PATH, metavar="DIR", help="The folder to run in. [default: this one]"),
    click.option("--setup", multiple=True, metavar="LINE", help="A bash line to run before each command."),
    click.option(
        "--pipefail/--no-pipefail",
        default=None,
        help="Set bash's pipefail, or ignore all but a pipeline's last stage. [default: fail at the end]",
    ),
    click.option("--stdout", metavar="PATH|none", help="Write stdout here, and not to the state folder."),
    click.option("--stderr", metavar="PATH|none", help="Write stderr here, and not to the state folder."),
    click.option("--input", multiple=True, metavar="PATH", help="A job runs again if this changes."),
    click.option(
        "--output", multiple=True, metavar="PATH", help="A job must make this, and reruns if it is gone."
    ),
    click.option("--image", metavar="IMAGE", help="Run in a container: a SIF, a folder or docker://..."),
    click.option("--bind", multiple=True, metavar="SRC[:DST[:ro]]", help="Show a path in the container."),
    click.option("--cpus", metavar="N", help="CPUs for each job. [default: 1]"),
    click.option("--mem", metavar="SIZE", help="Memory for each job, as in 512M or 4G."),
    click.option("--gpus", metavar="N", help="GPUs for each job; a fraction shares one."),
    click.option("--resource", multiple=True, metavar="NAME=N", help="A counted resource for each job."),
    click.option("--tag", multiple=True, metavar="TAG", help="Run only on pilots that have this tag."),
    click.option("--ranks", metavar="N", help="Run each job as N MPI ranks. Its needs are then per rank."),
    click.option("--ranks-per-node", metavar="N", help="Exactly this many on a node. [default: as fits]"),
    click.option(
        "--mpi", metavar="mpich|openmpi|srun", help="What starts the ranks. [default: their own MPI]"
    ),
    click.option("--time", metavar="DURATION", help="Each job's time limit, as in 90s, 10m or 1:30:00."),
    click.option("--min-time", metavar="DURATION", help="What a pilot must have left. [default: --time]"),
    click.option("--checkpoint-signal", metavar="SIG@DURATION", help="Warn the job before its pilot ends."),
    click.option("--launch-timeout", metavar="DURATION", help="How long a launch may take. [default: 2m]"),
    click.option("--priority", metavar="N", help="Higher runs first. [default: 0]"),
    click.option("--after", multiple=True, metavar="IDS", help="Run once these jobs are Done."),
    click.option("--batch", type=int, metavar="N", help="Narrow --after to this batch."),
    click.option("--state", multiple=True, metavar="S", help="Narrow --after to the jobs now in this state."),
    click.option("--max-running", metavar="N", help="Run at most N of the batch's jobs at once."),
    click.option("--retries", metavar="N", help="Further attempts for a job that fails. [default: 0]"),
    click.option(
        "--max-reschedules", metavar="N", help="The same, if it cannot start or is lost. [default: 3]"
    ),
    click.option("--at-most-once", is_flag=True, help="Fail a job whose fate is unknown; never repeat it."),
    click.option(
        "--requeue-on-exit", multiple=True, metavar="CODE", help="On this exit code, queue it again."
    ),
    click.option("--max-failures", metavar="N", help="Start no more jobs once N have failed."),
)


def work_from(flags: Flags, client: Client) -> Work | None:
    """None if no WORK was given."""
    files, command = flags["files"], flags["command"]
    sweeps = [form for form in _SWEEPS if flags[form] not in (None, ())]
    if len(sweeps) > 1:
        raise click.UsageError(f"--{sweeps[0]} and --{sweeps[1]} cannot be combined")
    if files and command is not None:
        raise click.UsageError(f"give either a file ({printable(files[0])}) or a command after --, not both")
    if command is None and (sweeps or len(files) > 1):
        raise click.UsageError("WORK is one file, or a command with -- before it")
    given = {key: flags[key] for key in OPTION_KEYS if flags[key] not in (None, (), False)}
    if flags["pipefail"] is not None:
        given["pipefail"] = flags["pipefail"]
    if not files and command is None:
        if given:
            raise click.UsageError(
                f"--{next(iter(given)).replace('_', '-')} is for new jobs, but no WORK is given"
            )
        return None
    _refuse_redirected_stdin([*files, flags["table"], flags["each"]])
    options = _options(given, flags, client)
    if files:
        return forms.file_work(files[0], options)
    if not sweeps:
        return forms.command_work(command, options)
    readers = (forms.array_work, forms.table_work, forms.each_work, forms.param_work)
    return readers[_SWEEPS.index(sweeps[0])](flags[sweeps[0]], command, options)


def _refuse_redirected_stdin(sources: list[str | None]) -> None:
    """`pilotage run -- ./sim < input` would read nothing. A script's own stdin was not meant for its jobs."""
    with suppress(OSError):
        status = os.fstat(0)
        if (
            not (stat.S_ISREG(status.st_mode) and status.st_size)
            or "-" in sources
            or os.lseek(0, 0, os.SEEK_CUR)
        ):
            return
        readers = [f"/proc/{os.getppid()}/fd/0", *filter(None, sources)]
        if not any(os.path.samestat(status, os.stat(path)) for path in readers):
            raise click.UsageError(
                "jobs get no stdin, so `< FILE` would not reach them: write -- bash -c 'COMMAND < FILE'"
            )


def _options(given: dict[str, object], flags: Flags, client: Client) -> JobOptions:
    after, narrowed = ",".join(flags["after"]), flags["batch"] is not None or flags["state"]
    if narrowed and not after:
        raise click.UsageError("--batch and --state narrow --after, which is not given")
    if narrowed or after == "all":
        ids = client.select(selector(after, flags["batch"], as_words(flags["state"])))
        given = given | {"after": str(ids) or None}
    return job_options(given, client.settings)
