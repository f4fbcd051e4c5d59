"""What `run` and `submit` share: WORK, the job options, and what becomes of Done jobs."""

import os
import stat
from contextlib import suppress
from functools import partial

import click

from pilotage.cli.flags.common import PATH, Flags, flag, together
from pilotage.client import Client
from pilotage.core.model.spec import Work
from pilotage.inputs import work as forms
from pilotage.inputs.options.job_options import OPTION_KEYS, JobOptions, job_options
from pilotage.inputs.options.values import as_words
from pilotage.submit.resume.terms import ResumeMode

_SWEEPS = ("table", "each", "param", "array")
_CHOICES = {"--fresh": ResumeMode.FRESH, "--redo": ResumeMode.REDO, "--keep-done": ResumeMode.KEEP_DONE}


class WorkCommand(click.Command):
    """Passes what follows `--` as `command`, since click would not tell `-- CMD` from FILE."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:at])
        except click.NoSuchOption as error:
            if not any(word.endswith((".sbatch", ".slurm", ".sh")) for word in args[:at]):
                raise
            hint = "A script's own options go after --, and those of sbatch in its #SBATCH lines."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
        ctx.params["command"] = args[at + 1 :] if at < len(args) else None
        return rest


_repeated = partial(flag, multiple=True)
stale_flags = together(
    flag("--redo", "Run the Done jobs that are out of date again, without asking what that may cost."),
    flag("--keep-done", "Keep the results of the Done jobs that are out of date, now and in later runs."),
)
work_flags = together(
    click.argument("files", nargs=-1, type=PATH, metavar="[FILE [ARG...] | -- CMD ARG...]"),
    _repeated("--table FILE", "Make a job for each row of a CSV or TSV file. {column} is a cell.", type=PATH),
    _repeated(
        "--each FILE",
        "Make a job for each line of FILE, or of stdin for -. {} is the line. If that is in/a.txt, then "
        "{name} is a.txt and {stem} is a.",
        type=PATH,
    ),
    _repeated("--param NAME=a,b", "Make a job for each value, as {NAME}. 1..20 is a range of integers."),
    _repeated(
        "--array RANGE",
        "Make a job for each {index} in a range such as 1-100, 0-99:3 or 1,4,7-9. With %N after it, at most "
        "N run at once. Together, --table, --each, --param and --array make a job for each combination.",
    ),
    flag("--name NAME", "What to call each job in `pilotage jobs` and `pilotage show`."),
    _repeated("--env K=V", "Set an environment variable for each job."),
    flag("--cwd DIR", "The folder in which the jobs run. [default: the current one]", type=PATH),
    _repeated("--setup LINE", "Run this line of bash, such as `module load x`, before each command."),
    flag(
        "--pipefail/--no-pipefail",
        "Set bash's pipefail, or count only the last command of a pipeline. With neither, a failure inside "
        "a pipeline fails the job when its line ends.",
        default=None,
    ),
    flag("--stdout PATH|none", "Write each job's stdout to its own file, or discard it with none."),
    flag("--stderr PATH|none", "Write each job's stderr to its own file, or discard it with none."),
    _repeated("--input PATH", "A file that the job reads. If it changes, a resume runs the job again."),
    _repeated("--output PATH", "A file that the job makes. If it is gone, a resume runs the job again."),
    flag(
        "--image IMAGE|none", "Run each job in a container: a SIF file, a folder, docker://... or oras://..."
    ),
    _repeated("--bind SRC[:DST[:ro]]", "Show the path SRC in the container, at DST. ro makes it read-only."),
    flag("--cpus N", "How many CPUs each job needs. Fractions and 0 are allowed. [default: 1]"),
    flag(
        "--mem SIZE",
        "How much memory each job needs, as in 512M or 4G. This is also its limit. "
        "2G..32G is a first guess, which corrects itself, and a limit.",
    ),
    flag("--gpus N", "How many GPUs each job needs. A fraction shares one with other jobs. [default: 0]"),
    _repeated("--resource NAME=N", "Each job needs N of something that pilots offer, such as licences."),
    _repeated("--tag TAG", "Run the jobs only on pilots that have this tag."),
    flag("--ranks N", "Run each job as N MPI ranks. --cpus, --mem and --gpus are then for each rank."),
    flag("--ranks-per-node N", "Put exactly this many ranks on each node. [default: as many as fit]"),
    flag("--mpi mpich|openmpi|srun", "What starts the ranks. [default: the program's own MPI]"),
    flag(
        "--time DURATION",
        "Stop a job that runs for longer than this, as in 90s, 10m or 1:30:00. "
        "1h..8h is a first guess, which corrects itself, and a limit.",
    ),
    flag("--min-time DURATION", "Start a job only on a pilot with this much time left. [default: --time]"),
    flag("--checkpoint-signal SIG@DURATION", "Signal a job this long before its pilot ends, as in USR1@5m."),
    flag("--launch-timeout DURATION", "Try a job again if it takes longer to start. [default: 2m]"),
    flag("--priority N", "Jobs with a higher priority start first. [default: 0]"),
    _repeated("--after IDS", "Start the jobs only once these earlier jobs are Done."),
    _repeated("--after-any IDS", "Start the jobs only once these earlier jobs have ended, in any way."),
    flag("--batch N", "Narrow --after and --after-any to the jobs of this batch.", type=int),
    _repeated("--state S", "Narrow --after and --after-any to the jobs that are now in this state."),
    flag("--max-running N", "Run at most N of these jobs at once."),
    flag("--retries N", "How many more attempts a job gets if it runs and fails. [default: 0]"),
    flag("--max-reschedules N", "How often a job that cannot start or is lost is tried again. [default: 3]"),
    flag("--at-most-once", "If nobody can tell whether a job ran, fail it instead of running it again."),
    _repeated("--requeue-on-exit CODE", "Queue a job again if it exits with CODE, and spend no retry."),
    flag("--max-failures N", "Start no more of these jobs once N have failed."),
    flag(
        "--on-end LINE",
        "Run this line of bash when the batch has ended, however it ended. $PILOTAGE_SUMMARY says how.",
    ),
    flag("--on-end-timeout DURATION", "Stop the line of --on-end after this long. [default: 10m]"),
)


def work_from(flags: Flags, client: Client) -> Work | None:
    """None if no WORK was given."""
    files, command = flags["files"], flags["command"]
    sweeps = [form for form in _SWEEPS if flags[form]]
    each, array = _only("each", flags), _only("array", flags)
    if each and files and command is not None:
        raise click.UsageError(
            "--each takes one file that lists the items: write `ls *.txt | pilotage run --each - -- ...`"
        )
    if sweeps and (sweeps != ["array"] if files else command is None):
        raise click.UsageError(f"--{sweeps[0]} takes a command, with -- before it")
    if len(files) > 1 and files[0] != "-" and not os.path.exists(files[0]):
        raise click.UsageError("give one file, or a command with -- before it")
    given = {key: flags[key] for key in OPTION_KEYS if flags[key] not in (None, (), False)}
    if flags["pipefail"] is not None:
        given["pipefail"] = flags["pipefail"]
    if not files and command is None:
        if given:
            raise click.UsageError(
                f"--{next(iter(given)).replace('_', '-')} is for new jobs, but no WORK is given"
            )
        return None
    _refuse_redirected_stdin([*files[:1], *flags["table"], each])
    options = _options(given, flags, client)
    if files:
        return forms.file_work(files[0], options, [*files[1:], *(command or ())], array)
    if not sweeps:
        return forms.command_work(command, options)
    return forms.sweep_work(
        command, options, tables=flags["table"], each=each, params=flags["param"], array=array
    )


def _only(form: str, flags: Flags) -> str | None:
    """With two, a user would expect their product, but both would have the same placeholder."""
    if len(flags[form]) > 1:
        raise click.UsageError(f"--{form} is given twice; for a product, make one a --table or a --param")
    return next(iter(flags[form]), None)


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
    narrowed = flags["batch"] is not None or flags["state"]
    awaited = {key: ",".join(flags[key]) for key in ("after", "after_any") if flags[key]}
    if narrowed and not awaited:
        raise click.UsageError("--batch and --state narrow --after, which is not given")
    for key, typed in awaited.items():
        if narrowed or typed == "all":
            ids = client.select(typed, batch=flags["batch"], state=as_words(flags["state"]))
            given = given | {key: str(ids) or None}
    return job_options(given, client.settings)


def choice_flag(flags: Flags) -> str | None:
    given = [name for name in _CHOICES if flags.get(name[2:].replace("-", "_"))]
    if len(given) > 1:
        raise click.UsageError(f"{given[0]} and {given[1]} cannot be combined")
    return given[0] if given else None


def choice_from(flags: Flags) -> ResumeMode:
    return _CHOICES.get(choice_flag(flags) or "", ResumeMode.ASK)
