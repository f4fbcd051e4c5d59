"""`--dry-run`: what some work would queue."""

from collections.abc import Iterator

from pilotage.cli.render.console import say
from pilotage.cli.render.summary import kept_line
from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.spec import Blanks, Dependencies, Role, Stage, Work
from pilotage.core.text import printable
from pilotage.core.units import format_duration, format_size, plural
from pilotage.submit.resume.pairing.pairs import blanks_at
from pilotage.submit.resume.pairing.reuse import Reuse
from pilotage.submit.resume.plan import ResumePlan
from pilotage.submit.resume.terms import ResumeMode

_JOBS_SHOWN = 20


def show_plan(client: Client, work: Work, choice: ResumeMode | None, limit: int | None = None) -> int:
    """A resume that would be refused is refused here too."""
    plan, notes = client.plan(work, choice, limit)
    say(*notes)
    for line in plan_lines(work, limit, plan):
        print(line)
    if plan.verdict.refusal:
        raise InputError(plan.verdict.refusal)
    return 0


def plan_lines(work: Work, limit: int | None, plan: ResumePlan) -> Iterator[str]:
    """Jobs are numbered as in an empty state folder. Those that would be kept are left out."""
    total = sum(map(len, work.stages))
    planned = min(total, limit or total)
    yield f"{plural(planned, 'job')}{f' of {total:,}' if planned < total else ''} from {work.source}"
    if work.max_running:
        yield f"At most {work.max_running:,} at once."
    if (any(plan.reuses) or plan.verdict.notes) and not plan.verdict.refusal:
        yield kept_line(len(plan.verdict.kept), planned)
        yield from plan.verdict.notes
    first = 1
    for at, stage in enumerate(work.stages):
        if (count := min(len(stage), planned - first + 1)) <= 0:
            break
        due = _due(plan.reuses[at], count, plan.verdict.kept)
        jobs = plural(count, "job") + (f" ({count - len(due):,} kept)" if len(due) < count else "")
        title = f"{_title(work, at)}: " if stage.label or len(work.stages) > 1 else ""
        yield f"\n{title}{', '.join([jobs, *_needs(stage), *_waits(work, stage.dependencies)])}"
        for position in due.head(_JOBS_SHOWN):
            yield from _job_lines(stage, blanks_at(stage, position, first + position))
        if len(due) > _JOBS_SHOWN:
            yield f"  ... and {len(due) - _JOBS_SHOWN:,} more"
        first += count


def _due(reuse: Reuse, count: int, kept: IdSet) -> IdSet:
    """The positions that would run."""
    due, position = IdSet([(0, count)]), 0
    for first, length in reuse:
        for start, stop in kept.common(IdSet([(first, first + length)])) if first else ():
            due.remove(position + start - first, position + stop - first)
        position += length
    return due


def _title(work: Work, at: int) -> str:
    return work.stages[at].label or f"group {at + 1}"


def _needs(stage: Stage) -> Iterator[str]:
    needs = stage.template.needs
    each_with = "each with" if len(stage) > 1 else "with"
    if mpi := stage.template.mpi:
        yield f"{each_with} {plural(mpi.ranks, 'MPI rank')} of {needs.resources.describe()}"
    elif shape := stage.template.spread:
        fewest, most = shape.node_range
        yield f"{each_with} {shape.task_count} tasks on {f'{fewest} to ' * (fewest < most)}{most} nodes"
        fullest = shape.on_node(shape.tasks_per_node or shape.task_count - fewest + 1)
        yield f"up to {fullest.describe()} on each"
    else:
        yield "a gang" if stage.template.roles else f"{each_with} {needs.resources.describe()}"
    if needs.max_mem:
        yield f"growing to {format_size(needs.max_mem)}"
    if needs.time_limit:
        guess = f"about {format_duration(needs.time)} and " if needs.time and needs.max_time else ""
        yield f"{guess}at most {format_duration(needs.time_limit)}"
    yield from (f"tag {tag}" for tag in needs.tags)
    if image := stage.template.program.image:
        yield f"in {printable(image)}"
    yield from (f"bind {printable(bind)}" for bind in stage.template.program.binds)
    if stage.template.program.pod and (setup := stage.template.program.setup):
        yield f"setup `{printable(setup, 200)}`"
    if needs.throttle:
        yield f"at most {needs.throttle.most:,} at once"


def _waits(work: Work, waits: Dependencies) -> Iterator[str]:
    for wording, earlier in (
        ("after {}", waits.after),
        ("each after its counterpart in {}", waits.after_each),
        ("after {}, even if that fails", waits.after_any),
    ):
        if earlier:
            yield wording.format(" and ".join(dict.fromkeys(_title(work, at) for at in earlier)))
    for link in waits.counterparts:
        shared = " and ".join(link.parameters)
        yield f"each after the jobs of {_title(work, link.stages[0])} with the same {shared}"
    if waits.after_ids:
        yield f"after IDs {IdSet(waits.after_ids)}"
    if waits.after_any_ids:
        yield f"after IDs {IdSet(waits.after_any_ids)}, even if they fail"
    if waits.conditions:
        yield (" or " if waits.any_of else " and ").join(map(str, waits.conditions))


def _job_lines(stage: Stage, blanks: Blanks) -> Iterator[str]:
    template = stage.template
    name = "" if template.name is None else f"{printable(blanks.fill(template.name))}: "
    yield f"  {name}{printable(blanks.command(template.program))}".rstrip()
    for role in () if template.mpi or template.spread else template.roles:
        yield f"    {_shown_role(role)}: {printable(blanks.command(role.program)) or 'idle'}"


def _shown_role(role: Role) -> str:
    traits = [
        role.resources.describe(),
        *[f"growing to {format_size(role.max_mem)}"] * bool(role.max_mem),
        *(f"after {other}" for other in role.after),
        *["leader"] * role.leader,
    ]
    return f"{role.name} x{role.replicas} ({', '.join(traits)})"
