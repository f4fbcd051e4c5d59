"""`after_each` by parameters: a job waits for the jobs that agree with it in all that both have."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from operator import eq

from msgspec import structs
from msgspec.msgpack import encode

from pilotage.core.errors import InputError
from pilotage.core.model.counterparts import Counterparts
from pilotage.core.model.ids import IdSet
from pilotage.core.model.spec import INDEX_COLUMN, Row, Stage
from pilotage.core.text import printable, shown_values
from pilotage.core.units import plural
from pilotage.inputs.placeholders.finding import canonical

MAX_MATCHED = 1_000_000
MAX_LINKS = 2_000_000
TOO_DIVIDED = "its needs change too often from row to row; sort its rows by their needs, or give all the same"


class _Parameters:
    """The names and values of one workflow job's parameters. An array has only its index."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages, self.label, self.count = stages, stages[0].label, sum(map(len, stages))
        self.names = stages[0].template.columns or (INDEX_COLUMN,)
        self.columns = {canonical(name): at for at, name in enumerate(self.names) if name}

    def values(self, names: Sequence[str], stages: Sequence[Stage] = ()) -> Iterator[Row]:
        """Of each job, or of those of `stages`."""
        columns = [self.columns[name] for name in names]
        for stage in stages or self.stages:
            indices = ((b"%d" % index,) for bounds in stage.indices for index in range(*bounds))
            yield from (tuple([row[at] for at in columns]) for row in stage.rows or indices)

    def shown(self, names: Sequence[str]) -> list[str]:
        return [self.names[self.columns[name]] for name in names]


class ParameterMatch:
    """Finds the counterparts of one workflow job's elements among those of another."""

    def __init__(self, own: Sequence[Stage], others: Sequence[Stage]) -> None:
        self._own, self._theirs = _Parameters(own), _Parameters(others)
        self._shared = [name for name in self._own.columns if name in self._theirs.columns]
        self._only_theirs = [name for name in self._theirs.columns if name not in self._shared]
        self._followed: set[Row] = set()
        if not self._shared:
            mine, theirs = (
                printable(", ".join(each.shown([*each.columns])), 200) for each in (self._own, self._theirs)
            )
            raise InputError(
                f"they share no parameter ({mine} against {theirs}); give them one, or use `after`"
            )

    def is_by_position(self) -> bool:
        """Whether each job's only counterpart stands where it does, which takes no memory to store."""
        own, theirs = self._own, self._theirs
        if self._only_theirs or own.count != theirs.count or len(own.stages) + len(theirs.stages) > 2:
            return False
        return all(map(eq, own.values(self._shared), theirs.values(self._shared)))

    def stages(self, start: int) -> list[Stage]:
        """Its stages, waiting for those of the other job, which begin at the position `start`."""
        if (count := max(self._own.count, self._theirs.count)) > MAX_MATCHED:
            raise InputError(
                f"{count:,} jobs are more than the {MAX_MATCHED:,} that can be matched, "
                "unless both have the same parameters in the same order"
            )
        stages, links = [], 0
        for stage in self._own.stages:
            keys = list(self._own.values(self._shared, [stage]))
            link = self._link(keys, start)
            if (links := links + len(link.source_groups)) > MAX_LINKS:
                raise InputError(TOO_DIVIDED)
            needs = structs.replace(stage.dependencies, counterparts=(*stage.dependencies.counterparts, link))
            stages.append(structs.replace(self._with_digests(stage, keys), dependencies=needs))
        return stages

    def remarks(self) -> Iterator[str]:
        """Call it after `stages`. Jobs that nothing follows may be a sign of a column shared by chance."""
        if left := [key for key in self._places if key not in self._followed]:
            jobs = plural(sum(len(self._places[key]) for key in left), "job")
            own, theirs = self._own.label, self._theirs.label
            yield f"'{own}' does not follow {jobs} of '{theirs}', such as {self._shown(left[0])}"

    @cached_property
    def _places(self) -> dict[Row, list[int]]:
        """The other job's positions, by the values of the shared parameters."""
        places = defaultdict(list)
        for place, key in enumerate(self._theirs.values(self._shared)):
            places[key].append(place)
        return dict(places)

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self._theirs.stages), initial=0))

    def _link(self, keys: list[Row], start: int) -> Counterparts:
        """It names only the stages that hold a counterpart, and its places skip the jobs of the others."""
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        if (lone := next((key for key in numbers if key not in self._places), None)) is not None:
            raise InputError(f"'{self._theirs.label}' has no job with {self._shown(lone)}")
        self._followed.update(numbers)
        groups = {place: number for key, number in numbers.items() for place in self._places[key]}
        wanted, starts = sorted(groups), self._starts
        stages, places, skipped, stop = list[int](), IdSet(), 0, 0
        for place in wanted:
            if place >= stop:
                stages.append(at := bisect_right(starts, place) - 1)
                skipped, stop = skipped + starts[at] - stop, starts[at + 1]
            places.add(place - skipped, place - skipped + 1)
        return Counterparts(
            stages=tuple(start + at for at in stages),
            parameters=tuple(self._own.shown(self._shared)),
            groups=tuple(map(numbers.__getitem__, keys)),
            places=places.spans(),
            source_groups=tuple(map(groups.__getitem__, wanted)),
        )

    def _with_digests(self, stage: Stage, keys: list[Row]) -> Stage:
        """Adds a column with no name, which holds a digest of each row's counterparts.

        A job that merged three seeds must run again when one is removed, although the other two do not.
        A resume sees that as a changed row.
        """
        if not self._only_theirs:
            return stage
        rows = [(*row, b"%x" % self._digests[key]) for row, key in zip(stage.rows, keys, strict=True)]
        template = structs.replace(stage.template, columns=(*stage.template.columns, ""))
        return structs.replace(stage, template=template, rows=rows)

    @cached_property
    def _digests(self) -> dict[Row, int]:
        """Sums, so that the order of the rows does not count."""
        sums, count = defaultdict[Row, int](int), len(self._shared)
        for values in self._theirs.values(self._shared + self._only_theirs):
            sums[values[:count]] += int.from_bytes(blake2b(encode(values), digest_size=8).digest())
        return sums

    def _shown(self, key: Row) -> str:
        return shown_values(zip(self._own.shown(self._shared), key, strict=True))
