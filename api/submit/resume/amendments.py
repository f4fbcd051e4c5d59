"""Footprints that are rewritten, so that a verdict on a job holds for good."""

import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec import structs
from msgspec.msgpack import encode

from pilotage.core.footprint.files.content import as_consumed, describe
from pilotage.core.footprint.record import FOLDER, INPUTS, OUTPUTS, Seen, Use
from pilotage.core.footprint.subject import own_variables, subject_of, watched_programs
from pilotage.core.footprint.taking import FootprintTaker
from pilotage.core.model.rows import FootprintRow
from pilotage.core.protocol.requests import Amendment
from pilotage.core.results import Footprint
from pilotage.submit.resume.pairing.pairs import files_of
from pilotage.submit.resume.staleness.causes import CauseKind
from pilotage.submit.resume.staleness.review import Review


def accepted(review: Review, batch: int) -> Iterator[Amendment]:
    """For `--keep-done`: each job's footprint is taken anew, as if it had just run in `batch`."""
    ids = review.stale.ids()
    now, results = time.time(), defaultdict[int, list[FootprintRow]](list)
    for row in review.history.results(ids):
        results[row.job].append(row)
    for job in ids:
        stage, blanks = review.pairing.locate(job)
        carried = {each.path: each for row in results[job] for each in _carried_over(review, row)}
        number = max((row.number for row in results[job]), default=1)
        for member, program in watched_programs(stage.template).items():
            own = own_variables(stage.template, program, blanks)
            env = {**review.environ, **(array.variables() if (array := stage.template.array) else {}), **own}
            taken = FootprintTaker(subject_of(stage.template, program, blanks), env, own).finish()
            files = files_of(taken.files)
            seen = {each.path: each for each in files.seen} | carried
            files = structs.replace(files, seen=tuple(seen.values()), accepted_at=now)
            if stage.template.mpi and results[job]:
                member = results[job][0].member  # The launcher's number follows the number of ranks.
            yield Amendment((job, number, member), batch, Footprint(taken.code, encode(files)))


def _carried_over(review: Review, row: FootprintRow) -> Iterator[Seen]:
    """What a look at the present cannot tell: which files the job wrote, and which inputs it once had."""
    for path, seen in review.pairing.seen_by(row):
        status = review.current.status(path)
        if status and path in review.stale.names[CauseKind.OVERWRITTEN]:
            yield describe(path, status, seen.use)
        elif status and seen.use is Use.CONSUMED:
            yield as_consumed(path, status)
        elif seen.size == FOLDER and seen.use not in INPUTS and (status or seen.use is Use.FILLED):
            is_full = status and review.current.listing(path) != {}
            yield Seen(path, seen.use, FOLDER, digest=seen.digest if is_full else b"")
        elif seen.use not in (INPUTS if status else OUTPUTS) or (
            review.current.has_lost_files(path, seen) and not review.current.newer_files(path, seen)
        ):
            yield structs.replace(seen, path=path)


def removals(review: Review) -> Iterator[Amendment]:
    """Records the files that jobs removed unseen. The only sign of that is a folder's time, which changes."""
    tidied = review.changes.tidied
    for row in review.history.results(tidied.ids(CauseKind.GONE)):
        move, files = review.pairing.moves.since(row.batch), files_of(row.files)
        seen = tuple(
            Seen(each.path, Use.REMOVED)
            if each.use not in INPUTS and move.apply(each.path) in tidied.names[CauseKind.GONE]
            else each
            for each in files.seen
        )
        footprint = Footprint(
            encode(review.history.codes[row.code]), encode(structs.replace(files, seen=seen))
        )
        yield Amendment((row.job, row.number, row.member), row.batch, footprint)
