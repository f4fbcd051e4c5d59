"""The text of jobs that a search looks through: one string for each block."""

import os
from collections.abc import Iterable, Sequence

from pilotage.core.model.spec import Blanks
from pilotage.core.protocol.requests import BLOCK, JobPage, JobRow

_BETWEEN_JOBS = "\0"
_LONGEST_TEXT = 1000


def searchable_text(pages: Iterable[JobPage]) -> str:
    texts = [""] * BLOCK
    for page in pages:
        for job in page.jobs:
            texts[job.id % BLOCK] = _text_of(job, page)[:_LONGEST_TEXT].replace(_BETWEEN_JOBS, " ")
    return _BETWEEN_JOBS.join(texts).casefold()


def _text_of(job: JobRow, page: JobPage) -> str:
    template = page.parts[job.part][1]
    blanks = Blanks(job.row, job.index, job.id, job.attempts[-1].number if job.attempts else 1)
    words = [job.reason or "", *(page.pilot_names.get(row.pilot, "") for row in job.attempts[-4:])]
    if template.name:
        words.append(os.fsdecode(blanks.fill(template.name)))
    words += [os.fsdecode(value) for name, value in zip(template.columns, job.row, strict=False) if name]
    for program in template.programs:
        # Quoting the words would take most of the time.
        plain = program.argv and os.fsdecode(b" ".join(map(blanks.fill, program.argv)))
        words.append(plain or blanks.command(program))
    return " ".join(words)


def jobs_with(words: Sequence[str], block: int, text: str) -> list[int]:
    if not all(word in text for word in words):
        return []
    texts = enumerate(text.split(_BETWEEN_JOBS), block * BLOCK)
    return [job for job, own in texts if all(word in own for word in words)]
