"""What it would cost, lack or destroy to run some Done jobs again."""

import os
from collections.abc import Collection
from functools import cached_property

from msgspec import structs

from pilotage.core.footprint.record import INPUTS, OUTPUTS, Seen, Use
from pilotage.core.footprint.taking import matches_of
from pilotage.core.model.ids import IdSet
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.rows import FootprintRow
from pilotage.submit.resume.pairing.pairs import files_of
from pilotage.submit.resume.staleness.authors import Author, with_parents
from pilotage.submit.resume.staleness.causes import CauseKind, Causes
from pilotage.submit.resume.staleness.replacements import JobVersion
from pilotage.submit.resume.staleness.review import Review


class Rerun:
    """The consequences of running the jobs `again`."""

    def __init__(self, review: Review, again: IdSet) -> None:
        self._review, self.again = review, again
        self._pairing, self._history, self._current = review.pairing, review.history, review.current
        self._authors, self._replacements = review.changes.authors, review.replacements

    def missing_inputs(self) -> Causes:
        """The jobs that lack a file which they read, and which nothing is going to make.

        A folder that has lost only some of its files is THINNED, and all else is GONE.
        """
        current, missing = self._current, Causes()
        refilled = {folder for path in self._remade for folder in with_parents(path)}
        for row, path, seen in self._review.files(self.again):
            is_needed = seen.use in INPUTS or seen.use is Use.CONSUMED
            is_needed |= seen.use is Use.FILLED and self._authors.is_users(path)
            if not is_needed or path in refilled:
                continue
            is_gone = current.status(path) is None
            if not (is_gone or current.has_lost_files(path, seen)) or not self._still_uses(row, path, INPUTS):
                continue
            if is_gone or not current.listing(path):
                missing.add(CauseKind.GONE, path if is_gone else path + b"/*", row.job)
            else:
                missing.add(CauseKind.THINNED, path, row.job)
        for row in self._history.results(self.again):
            for pattern in files_of(row.files).patterns:
                glob = self._pairing.moves.since(row.batch).apply(pattern.glob)
                is_lost = pattern.unlisted_up_to and not any(map(os.path.isfile, matches_of(glob)))
                if is_lost and os.path.dirname(glob) not in refilled and self._still_uses(row, glob, INPUTS):
                    missing.add(CauseKind.GONE, glob, row.job)
        return missing

    def edited_outputs(self) -> set[bytes]:
        """Files that the jobs would overwrite, and that the user has changed since."""
        return {
            path
            for row, path, seen in self._review.files(self.again)
            if seen.use in OUTPUTS - {Use.APPENDED}
            and self._current.status(path)
            and not self._current.is_as_seen(path, seen)
            and self._authors.of_output(path) is Author.USER
            and not (seen.use is Use.CHANGED and self._authors.is_shared_input(path))
            and self._still_uses(row, path, {Use.MADE})
        }

    def edits_in_place(self) -> set[bytes]:
        """Files that the jobs replaced with their results, and that nothing is going to make anew."""
        paths = {
            path
            for row, path, seen in self._review.files(self.again)
            if self._is_in_place(row, path, seen) and self._still_uses(row, path, ())
        }
        return paths and paths - self._remade

    def disturbed_inputs(self) -> set[bytes]:
        """Inputs that changed while the jobs ran, and that no run of the same program has left unchanged."""
        disturbed: set[tuple[bytes, bytes]] = set()
        left_alone: set[tuple[bytes, bytes]] = set()
        changed = self._review.stale.names[CauseKind.INPUT]
        for row in self._history.results(self.again) if changed else ():
            move, files = self._pairing.moves.since(row.batch), files_of(row.files)
            for seen in files.seen:
                if (path := move.apply(seen.path)) in changed:
                    (disturbed if seen.path in files.disturbed else left_alone).add((row.code, path))
        paths = {path for _, path in disturbed - left_alone}
        return paths and paths - self._remade

    def appended_outputs(self) -> set[bytes]:
        """Files that would hold the old results of the jobs beside their new ones."""
        paths = {path for _, path, seen in self._review.files(self.again) if seen.use is Use.APPENDED}
        return {path for path in paths if (status := self._current.status(path)) and status.st_size}

    def core_hours(self) -> float:
        """What the jobs took, without those whose commands the user has edited."""
        total = 0.0
        for job, period in self._history.last_periods(self.again - self._replacements.edited).items():
            template = self._pairing.locate(job)[0].template
            cpus = sum(role.resources.cpus * role.replicas for role in template.roles)
            cores = max(cpus or template.needs.resources.cpus, WHOLE) / WHOLE
            total += cores * (period.ended_at - period.started_at)
        return total / 3600

    @cached_property
    def _remade(self) -> set[bytes]:
        """What the jobs that are to run will write from scratch."""
        edited = self._replacements.edited
        unknown = self._pairing.others(self._pairing.ids - edited) if self._replacements.changes_work else ()
        said = {
            path for job in unknown for path, use in self._review.named_by(*job).items() if use is Use.MADE
        }
        return said | {
            path
            for row, path, seen in self._review.files(self.again | (self._pairing.ids - self._history.done))
            if (seen.use in OUTPUTS and not self._is_in_place(row, path, seen))
            or (seen.use is Use.FILLED and not self._authors.is_users(path))
        }

    def _still_uses(self, row: FootprintRow, path: bytes, uses: Collection[Use]) -> bool:
        """Whether the job that takes this one's place has the file as it had, or for one of `uses`."""
        if (old := self._replacements.former.get(row.job)) is None:
            return True
        stage, blanks = self._pairing.locate(row.job)
        blanks = structs.replace(blanks, job=0)
        before = self._review.named_by(old.stage, old.blanks).get(path)
        now = self._review.named_by(stage, blanks).get(path)
        return now in uses or (
            now is before and (now is not None or old.command == JobVersion(stage, blanks, b"").command)
        )

    def _is_in_place(self, row: FootprintRow, path: bytes, seen: Seen) -> bool:
        return (
            seen.use is Use.CHANGED
            and self._authors.is_edited_in_place(path, row)
            and self._review.named_by(*self._pairing.locate(row.job)).get(path) is not Use.MADE
        )
