"""A workflow's `after_each`, where jobs are matched by their parameters."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from msgspec import Meta, Struct

from pilotage.core.model.ids import IdSequence, Spans

Groups = tuple[Annotated[int, Meta(ge=0)], ...]
"""A number for each of some jobs. Jobs that agree in the matched parameters have the same."""


class Counterparts(Struct, frozen=True):
    """Each job of a stage waits for the jobs of `stages` that are in its group.

    The submitter works the groups out, so that the matcher need read no rows.
    """

    stages: tuple[int, ...]
    parameters: tuple[str, ...]
    groups: Groups
    """Of the jobs that wait, by position."""
    places: Spans
    """Of the jobs that are waited for: their positions in `stages`, taken as one list."""
    source_groups: Groups
    """One for each of `places`."""

    def source_ids(self, ids: Iterable[Spans]) -> Spans:
        """The IDs at `places`, given those of each of `stages`."""
        sequence = IdSequence([span for spans in ids for span in spans])
        return [span for place in self.places for span in sequence.between(*place)]

    def sources(self, ids: Iterable[Spans]) -> Iterator[tuple[int, int]]:
        """Each job that is waited for, with its group."""
        jobs = (job for span in self.source_ids(ids) for job in range(*span))
        return zip(jobs, self.source_groups, strict=True)
