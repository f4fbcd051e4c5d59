"""What a resume asks the store about earlier jobs."""

import time
from itertools import starmap

from pilotage.core.model.ids import IdSet, Spans
from pilotage.core.model.rows import FootprintRow
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import MOST_PERIODS, EarlierPart, EarlierParts, FootprintPage, Period
from pilotage.store.db.archive import Archive

_PAGE_BYTES = 2 * 2**20
_ROW_BYTES = 100


def answer(archive: Archive, query: requests.ResumeQuery) -> object:
    match query:
        case requests.GetBlob():
            return archive.blob(query.digest) or b""
        case requests.FindParts():
            return _parts(archive, query.identities)
        case requests.FindVersion():
            return _version(archive, query)
        case requests.GetHomes():
            return archive.counters().homes
        case requests.GetFootprints():
            return _footprints(archive, query.ids)
        case requests.GetPeriods():
            return _periods(archive, query.ids)


def _parts(archive: Archive, identities: list[bytes]) -> EarlierParts:
    found = sorted(archive.parts_like(identities), key=lambda part: (-part.batch, part.id))
    earlier = [
        EarlierPart(part.batch, part.identity, part.ids, part.indices, part.chunks, part.template.paths)
        for part in found
    ]
    if not found:
        return EarlierParts([], archive.counters().batch, None)
    newest = archive.batch(found[0].batch)
    return EarlierParts(earlier, archive.counters().batch, newest.environment, newest.round)


def _version(archive: Archive, query: requests.FindVersion) -> requests.Version:
    if (batch := archive.last_version(query.source, query.before)) is None:
        return requests.Version()
    return requests.Version([part for part in archive.parts_of(batch.id) if not part.submitted], batch.key)


def _footprints(archive: Archive, ids: Spans) -> FootprintPage:
    """A page ends between two jobs."""
    rows: list[FootprintRow] = []
    codes: dict[bytes, bytes] = {}
    size = 0
    for row in archive.footprints(IdSet(ids).spans()):
        if size > _PAGE_BYTES and row.job != rows[-1].job:
            return FootprintPage(rows, codes, row.job)
        if row.code not in codes:
            codes[row.code] = archive.code(row.code)
            size += len(codes[row.code])
        rows.append(row)
        size += _ROW_BYTES + len(row.files)
    return FootprintPage(rows, codes, None)


def _periods(archive: Archive, ids: Spans) -> list[Period]:
    return list(starmap(Period, archive.periods(IdSet(ids).head(MOST_PERIODS).spans(), time.time())))
