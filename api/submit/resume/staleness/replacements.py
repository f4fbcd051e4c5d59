"""Done jobs of the work's earlier form, whose places go to new jobs because their identity has changed.

They are paired by their command, or failing that by their name and index. A pair never keeps a job by
itself. It only lets the run say why the job runs again, and ask before that destroys something.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pilotage.connection.paging import QuerySource
from pilotage.core.model.ids import MAX_JOB_ID, IdSet
from pilotage.core.model.rows import Part
from pilotage.core.model.spec import Blanks, Program, Stage, Template, Work, index_at
from pilotage.core.protocol import requests
from pilotage.core.text import printable
from pilotage.submit.resume.pairing.pairs import Lineup, Place
from pilotage.submit.resume.staleness.causes import Causes, Kind
from pilotage.submit.resume.staleness.history import History

_VERSIONS_SEARCHED = 4


class Job(NamedTuple):
    stage: Stage
    blanks: Blanks
    identity: bytes

    @property
    def command(self) -> Hashable:
        return tuple(tuple(self.blanks.words(each)) for each in _programs(self.stage.template))

    @property
    def where(self) -> Hashable:
        return self.stage.label, self.blanks.fill(self.stage.template.program.cwd)


@dataclass
class Succession:
    places: dict[int, Place] = field(default_factory=dict)
    former: dict[int, Job] = field(default_factory=dict)
    causes: Causes = field(default_factory=Causes)
    has_additions: bool = False
    """Whether any new job has no predecessor."""

    @property
    def ids(self) -> IdSet:
        return self.causes.ids()

    @property
    def edited(self) -> IdSet:
        """Those whose own command the user has changed, and so expects to run."""
        return self.causes.ids(Kind.COMMAND)


def succession_of(source: QuerySource, work: Work, lineup: Lineup) -> Succession:
    found, before = Succession(), MAX_JOB_ID
    if len(lineup.ids) == sum(map(len, lineup.stages)):
        return found
    vacant: dict[Place, Job] | None = None
    for age in range(_VERSIONS_SEARCHED):
        version = source.read(requests.FindVersion(printable(work.source, 1000), before), requests.Version)
        if not version.parts:
            break
        before = version.parts[0].batch
        dropped = IdSet(span for part in version.parts for span in part.ids) - lineup.ids - found.ids
        if not dropped or not (done := History(source, dropped).done):
            continue
        vacant = dict(_new_jobs(lineup)) if vacant is None else vacant
        if not vacant:  # A newer version has filled every place.
            break
        earlier = dict(_earlier_jobs(lineup, version.parts, done))
        columns = {name for part in version.parts for name in part.template.columns}
        columns &= {name for stage in lineup.stages for name in stage.template.columns}
        _pair(found, vacant, earlier, partial(_by_command, columns=columns))
        if age == 0 and version.key == work.key:
            _pair(found, vacant, earlier, _by_index, is_edit=True)
    found.has_additions = bool(vacant)
    return found


def _pair(
    found: Succession,
    vacant: dict[Place, Job],
    earlier: dict[int, Job],
    key: Callable[[Job], Hashable],
    is_edit: bool = False,
) -> None:
    """Takes the pairs out of `vacant` and `earlier`."""
    candidates = defaultdict[Hashable, deque[int]](deque)
    for job, old in earlier.items():
        candidates[key(old)].append(job)
    for place, new in list(vacant.items()) if candidates else ():
        if jobs := candidates.get(key(new)):
            old = earlier.pop(job := jobs.popleft())
            if cause := _difference(old, new, is_edit):
                found.causes.add(*cause, job)
                found.places[job], found.former[job] = place, old
                del vacant[place]


def _by_command(job: Job, columns: set[str]) -> Hashable:
    """Jobs with one command are told apart by their index, or by the columns that both versions have."""
    template = job.stage.template
    texts = (text for each in _programs(template) for text in (*each.argv, each.line or ()))
    if template.kind != "list":
        return job.where, job.command, job.blanks.index
    if any(isinstance(piece, int) and piece >= 0 for text in texts for piece in text):
        return job.where, job.command
    values = zip(template.columns, job.blanks.row, strict=False)
    return job.where, job.command, frozenset(pair for pair in values if pair[0] in columns)


def _by_index(job: Job) -> Hashable:
    return job.where, job.blanks.index


def _difference(old: Job, new: Job, is_edit: bool) -> tuple[Kind, bytes] | None:
    before, now = old.stage.template, new.stage.template
    if is_edit:
        return Kind.COMMAND, b"the row" if old.command == new.command else b"the command"
    if old.identity == new.identity:
        return None if old.blanks.row == new.blanks.row else (Kind.FORM, b"the row")
    for one, other in zip(_programs(before), _programs(now), strict=True):
        for (name, was), (_, value) in zip(_setting(one), _setting(other), strict=True):
            if was != value:
                return Kind.COMMAND, name
    if before.columns != now.columns:
        return Kind.FORM, b"the columns"
    if before.name != now.name:
        return Kind.FORM, b"--name"
    return (
        Kind.FORM,
        b"a job that comes before" if old.stage.dependencies or new.stage.dependencies else b"the work",
    )


def _setting(program: Program) -> list[tuple[bytes, object]]:
    """Less the variables that hold a row's values."""
    env = {pair for pair in program.env if not all(isinstance(piece, int) for piece in pair[1] or [b""])}
    return [
        (b"--env", env),
        (b"--setup", program.setup),
        (b"--image", program.image),
        (b"the Pod", program.pod),
    ]


def _programs(template: Template) -> list[Program]:
    return [template.program, *(role.program for role in template.roles if not template.mpi)]


def _new_jobs(lineup: Lineup) -> Iterator[tuple[Place, Job]]:
    for at, stage in enumerate(lineup.stages):
        for position, job in enumerate(lineup.jobs_of(at)):
            if not job:
                yield (at, position), _job(stage, position, lineup.identities[at])


def _earlier_jobs(lineup: Lineup, parts: list[Part], wanted: IdSet) -> Iterator[tuple[int, Job]]:
    for part in parts:
        if IdSet(part.ids) & wanted:
            stage = Stage(part.template, part.indices, lineup.rows_of(part), part.dependencies, part.label)
            for position, job in enumerate(job for span in part.ids for job in range(*span)):
                if job in wanted:
                    yield job, _job(stage, position, part.identity)


def _job(stage: Stage, position: int, identity: bytes) -> Job:
    row = stage.rows[position] if stage.rows else ()
    return Job(stage, Blanks(row, index_at(stage.indices, position), 0, 1), identity)
