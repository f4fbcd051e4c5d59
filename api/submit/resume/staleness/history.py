"""What the folder knows of the work's earlier jobs. Each part is fetched when it is first needed."""

from collections.abc import Iterator
from functools import cached_property

from msgspec.msgpack import Decoder

from pilotage.connection.paging import QuerySource, selected_ids
from pilotage.core.footprint.record import CodeRecord
from pilotage.core.model.ids import MAX_JOB_ID, IdSet
from pilotage.core.model.rows import FootprintRow
from pilotage.core.model.states import State
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import Period

_decode_code = Decoder(CodeRecord).decode
_SPANS_AT_ONCE = 10_000


class JobHistory:
    """The states, footprints and run times of the jobs `ids`."""

    def __init__(self, source: QuerySource, ids: IdSet) -> None:
        self._source, self.ids = source, ids
        self.codes: dict[bytes, CodeRecord] = {}
        """By digest, for the footprints that have been fetched."""

    @cached_property
    def done(self) -> IdSet:
        selector = requests.Selector(states=frozenset({State.DONE}))
        return selected_ids(self._source, selector, self.ids.first(), self.ids.last()) & self.ids

    @cached_property
    def footprints(self) -> list[FootprintRow]:
        """The footprints of all attempts, in order. One that failed has written files too."""
        return list(self._fetch_footprints(self.ids))

    def results(self, ids: IdSet) -> Iterator[FootprintRow]:
        """The footprints of these jobs' last attempts."""
        job = number = 0
        for row in reversed(self.footprints):
            if row.job != job:
                job, number = row.job, row.number if row.job in ids else 0
            if row.number == number:
                yield row

    def foreign_footprints(self) -> Iterator[FootprintRow]:
        """The footprints of other work, and of the jobs that this work's own have replaced."""
        return self._fetch_footprints(IdSet([(1, MAX_JOB_ID)]) - self.ids)

    @cached_property
    def periods(self) -> list[Period]:
        """When each attempt ran."""
        return list(self._fetch_periods(self.ids))

    def last_periods(self, ids: IdSet) -> dict[int, Period]:
        return {period.job: period for period in self._fetch_periods(ids)}

    def _fetch_footprints(self, ids: IdSet) -> Iterator[FootprintRow]:
        left = IdSet(ids.spans())
        while left:
            asked = left.spans()[:_SPANS_AT_ONCE]
            page = self._source.read(requests.GetFootprints(asked), requests.FootprintPage)
            self.codes |= {digest: _decode_code(code) for digest, code in page.codes.items()}
            yield from page.rows
            left.remove(0, page.next or asked[-1][1])

    def _fetch_periods(self, ids: IdSet) -> Iterator[Period]:
        left = IdSet(ids.spans())
        while asked := left.head(requests.MOST_PERIODS):
            yield from self._source.read(requests.GetPeriods(asked.spans()), list[Period])
            left.remove(0, asked.last() + 1)
