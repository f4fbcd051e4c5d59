"""One examination of the work's Done jobs: which are out of date, and what running them again would cost."""

import os
from collections.abc import Collection, Iterator

from msgspec import structs

from pilotage.core.footprint.command.bash import Word
from pilotage.core.footprint.record import INPUTS, OUTPUTS, Seen, Use
from pilotage.core.footprint.subject import own_variables, subject_of, watched_programs
from pilotage.core.footprint.taking import declarations, matches_of, mentions_of
from pilotage.core.model.ids import IdSet
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.rows import FootprintRow
from pilotage.core.model.spec import Blanks, Stage
from pilotage.submit.resume.pairing.pairs import Lineup
from pilotage.submit.resume.staleness.authors import Author, with_parents
from pilotage.submit.resume.staleness.causes import Causes, Kind
from pilotage.submit.resume.staleness.changes import Changes
from pilotage.submit.resume.staleness.current_files import Present
from pilotage.submit.resume.staleness.descendants import Descendants
from pilotage.submit.resume.staleness.history import History, files_of
from pilotage.submit.resume.staleness.replacements import Job, Succession
from pilotage.submit.resume.terms import Terms


class Review:
    def __init__(
        self, lineup: Lineup, history: History, terms: Terms, done: IdSet, succession: Succession
    ) -> None:
        self.lineup, self.history, self.environ, self.done = lineup, history, terms.environ, done
        self.present = Present(terms.home)
        self.changes = Changes(lineup, history, self.present, terms.environ, done)
        self.stale, self.succession = self.changes.stale, succession
        self.stale.update(succession.causes, done)

    def add_descendants(self) -> None:
        Descendants(self.lineup, self.history, self.changes.accepted_at).add_to(self.stale, self.done)

    def missing_inputs(self, again: IdSet) -> Causes:
        """Those of the jobs `again` that lack what they read, and which nothing is going to make.

        A folder that has lost only some of its files is THINNED, and all else is GONE.
        """
        present, authors, missing = self.present, self.changes.authors, Causes()
        remade = self._remade(again)
        refilled = {folder for path in remade for folder in with_parents(path)}
        for row, path, seen in self._files(again):
            is_needed = seen.use in INPUTS or seen.use is Use.CONSUMED
            is_needed |= seen.use is Use.FILLED and not authors.has_made(path)
            if not is_needed or path in refilled:
                continue
            is_gone = present.status(path) is None
            if not (is_gone or present.has_lost_files(path, seen)) or not self._still_uses(row, path, INPUTS):
                continue
            if is_gone or not present.listing(path):
                missing.add(Kind.GONE, path if is_gone else path + b"/*", row.job)
            else:
                missing.add(Kind.THINNED, path, row.job)
        for row in self.history.results(again):
            for pattern in files_of(row.files).patterns:
                glob = self.lineup.moves.since(row.batch).apply(pattern.glob)
                is_lost = pattern.unlisted_up_to and not any(map(os.path.isfile, matches_of(glob)))
                if is_lost and os.path.dirname(glob) not in refilled and self._still_uses(row, glob, INPUTS):
                    missing.add(Kind.GONE, glob, row.job)
        return missing

    def edited_outputs(self, again: IdSet) -> set[bytes]:
        """Files that the jobs `again` would overwrite, and that the user has changed since."""
        present, authors = self.present, self.changes.authors
        return {
            path
            for row, path, seen in self._files(again)
            if seen.use in OUTPUTS - {Use.APPENDED}
            and present.status(path)
            and not present.is_as_seen(path, seen)
            and authors.of_output(path) is Author.USER
            and not (seen.use is Use.CHANGED and authors.is_shared_input(path))
            and self._still_uses(row, path, {Use.MADE})
        }

    def edits_in_place(self, again: IdSet) -> set[bytes]:
        """Files that the jobs `again` replaced with their results, and that nothing is going to make anew."""
        paths = {
            path
            for row, path, seen in self._files(again)
            if self._is_in_place(row, path, seen) and self._still_uses(row, path, ())
        }
        return paths and paths - self._remade(again)

    def disturbed_inputs(self, again: IdSet) -> set[bytes]:
        """Those that changed under the jobs `again`, and that their programs have never left alone."""
        disturbed: set[tuple[bytes, bytes]] = set()
        left_alone: set[tuple[bytes, bytes]] = set()
        changed = self.stale.names[Kind.INPUT]
        for row in self.history.results(again) if changed else ():
            move, files = self.lineup.moves.since(row.batch), files_of(row.files)
            for seen in files.seen:
                if (path := move.apply(seen.path)) in changed:
                    (disturbed if seen.path in files.disturbed else left_alone).add((row.code, path))
        paths = {path for _, path in disturbed - left_alone}
        return paths and paths - self._remade(again)

    def appended_outputs(self, again: IdSet) -> set[bytes]:
        """Files that would hold the old results of the jobs `again` beside their new ones."""
        paths = {path for _, path, seen in self._files(again) if seen.use is Use.APPENDED}
        return {path for path in paths if (status := self.present.status(path)) and status.st_size}

    def contested_outputs(self) -> set[bytes]:
        """Results of jobs whose index has changed, at paths that now belong to jobs which are yet to run."""
        left_behind = {
            path
            for row, path, seen in self._files(self.stale.ids(Kind.INDEX))
            if seen.use in OUTPUTS
            and self.present.status(path)
            and path not in self._named_by(*self.lineup.locate(row.job))
        }
        due = self.lineup.others(self.history.done) if left_behind else ()
        return {path for job in due for path in self._named_by(*job).keys() & left_behind}

    def core_hours(self, again: IdSet) -> float:
        total = 0.0
        for job, period in self.history.last_periods(again).items():
            template = self.lineup.locate(job)[0].template
            cpus = sum(role.resources.cpus * role.replicas for role in template.roles)
            cores = max(cpus or template.needs.resources.cpus, WHOLE) / WHOLE
            total += cores * (period.ended_at - period.started_at)
        return total / 3600

    def _remade(self, again: IdSet) -> set[bytes]:
        """What the jobs that are to run will write from scratch."""
        edited = self.succession.edited
        unknown = (
            self.lineup.others(self.lineup.ids - edited) if edited or self.succession.has_additions else ()
        )
        said = {path for job in unknown for path, use in self._named_by(*job).items() if use is Use.MADE}
        return said | {
            path
            for row, path, seen in self._files(again | (self.lineup.ids - self.history.done))
            if (seen.use in OUTPUTS and not self._is_in_place(row, path, seen))
            or (seen.use is Use.FILLED and self.changes.authors.has_made(path))
        }

    def _still_uses(self, row: FootprintRow, path: bytes, uses: Collection[Use]) -> bool:
        """Whether the job that takes this one's place has the file as it had, or for one of `uses`."""
        if (old := self.succession.former.get(row.job)) is None:
            return True
        stage, blanks = self.lineup.locate(row.job)
        blanks = structs.replace(blanks, job=0)
        before, now = self._named_by(old.stage, old.blanks).get(path), self._named_by(stage, blanks).get(path)
        return now in uses or (
            now is before and (now is not None or old.command == Job(stage, blanks, b"").command)
        )

    def _is_in_place(self, row: FootprintRow, path: bytes, seen: Seen) -> bool:
        return (
            seen.use is Use.CHANGED
            and self.changes.authors.is_edited_in_place(path, row)
            and self._named_by(*self.lineup.locate(row.job)).get(path) is not Use.MADE
        )

    def _named_by(self, stage: Stage, blanks: Blanks) -> dict[bytes, Use]:
        named: dict[bytes, Use] = {}
        for program in watched_programs(stage.template).values():
            subject = subject_of(stage.template, program, blanks)
            mentions = mentions_of(
                subject, {**self.environ, **own_variables(stage.template, program, blanks)}
            )
            for path, use in declarations(subject).items():
                mentions.add_file(Word(path), subject.cwd, use)
            named.update(mentions.files)
        return named

    def _files(self, ids: IdSet) -> Iterator[tuple[FootprintRow, bytes, Seen]]:
        """Those that can be seen from here, and the program, whose modules an edit may have dropped."""
        for row in self.history.results(ids):
            move, code = self.lineup.moves.since(row.batch), self.history.codes[row.code]
            for seen in files_of(row.files).seen + code.files[:1]:
                if self.present.shares(path := move.apply(seen.path), code.host):
                    yield row, path, seen
