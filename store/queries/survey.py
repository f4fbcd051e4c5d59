"""A cheap sketch of each block of jobs, by which a reader tells which blocks to read again."""

import time

from pilotage.core.model.states import State
from pilotage.core.protocol.requests import BLOCK, BlockSketch, SurveyAnswer
from pilotage.store.db.archive import Archive
from pilotage.store.db.columns import JobColumns

_SECONDS = 0.01


def survey(archive: Archive, columns: JobColumns, blocks: list[int]) -> SurveyAnswer:
    """As many of the first blocks as take a moment, since matching waits meanwhile."""
    sketches, enough = [], time.monotonic() + _SECONDS
    for block in blocks:
        span = block * BLOCK, (block + 1) * BLOCK
        counts = {State(code): count for code, count in columns.states.count([span]).items() if code}
        sketches.append(BlockSketch(counts, *archive.attempt_progress(span)))
        if time.monotonic() > enough:
            break
    return SurveyAnswer(archive.counters().store, sketches)
