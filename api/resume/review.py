"""One examination of the work's Done jobs: which are out of date, and what running them again would cost."""

from collections.abc import Iterator

from pilotage.core.footprint.bash import Word
from pilotage.core.footprint.record import INPUTS, OUTPUTS, Seen, Use
from pilotage.core.footprint.subject import own_variables, subject_of, watched_programs
from pilotage.core.footprint.taking import mentions_of
from pilotage.core.ids import IdSet
from pilotage.core.resources import WHOLE
from pilotage.core.spec import Blanks, Stage
from pilotage.resume.authors import Author
from pilotage.resume.causes import Causes, Kind
from pilotage.resume.changes import Changes
from pilotage.resume.descendants import Descendants
from pilotage.resume.history import History, files_of
from pilotage.resume.lineup import Lineup
from pilotage.resume.present import Present
from pilotage.resume.terms import Terms


class Review:
    def __init__(self, lineup: Lineup, history: History, terms: Terms, done: IdSet) -> None:
        self.lineup, self.history, self.environ, self.done = lineup, history, terms.environ, done
        self.present = Present(terms.home)
        self.changes = Changes(lineup, history, self.present, terms.environ, done)
        self.stale = self.changes.stale

    def add_descendants(self) -> None:
        Descendants(self.lineup, self.history, self.changes.accepted_at).add_to(self.stale, self.done)

    def missing_inputs(self, again: IdSet) -> Causes:
        """Those of the jobs `again` that lack a file which they read, and which nothing is going to make."""
        running = again | (self.lineup.ids - self.history.done)
        remade = {path for _, path, seen in self._files(running) if seen.use in OUTPUTS}
        missing = Causes()
        for job, path, seen in self._files(again):
            is_needed = seen.use in INPUTS or seen.use is Use.CONSUMED
            is_needed |= seen.use is Use.FILLED and not self.changes.authors.has_made(path)
            if is_needed and path not in remade and self.present.status(path) is None:
                missing.add(Kind.GONE, path, job)
        return missing

    def edited_outputs(self, again: IdSet) -> set[bytes]:
        """Files that the jobs `again` would overwrite, and that the user has changed since."""
        present, authors = self.present, self.changes.authors
        return {
            path
            for _, path, seen in self._files(again)
            if seen.use in OUTPUTS - {Use.APPENDED}
            and present.status(path)
            and not present.is_as_seen(path, seen)
            and authors.of_output(path) is Author.USER
        }

    def appended_outputs(self, again: IdSet) -> set[bytes]:
        """Files that would hold the old results of the jobs `again` beside their new ones."""
        paths = {path for _, path, seen in self._files(again) if seen.use is Use.APPENDED}
        return {path for path in paths if (status := self.present.status(path)) and status.st_size}

    def contested_outputs(self) -> set[bytes]:
        """Results of jobs whose index has changed, at paths that now belong to jobs which are yet to run."""
        left_behind = {
            path
            for job, path, seen in self._files(self.stale.ids(Kind.INDEX))
            if seen.use in OUTPUTS
            and self.present.status(path)
            and path not in self._named_by(*self.lineup.locate(job))
        }
        due = self.lineup.others(self.history.done) if left_behind else ()
        return {path for job in due for path in self._named_by(*job) & left_behind}

    def core_hours(self, again: IdSet) -> float:
        total = 0.0
        for job, period in self.history.last_periods(again).items():
            template = self.lineup.locate(job)[0].template
            cpus = sum(role.resources.cpus * role.replicas for role in template.roles)
            cores = max(cpus or template.needs.resources.cpus, WHOLE) / WHOLE
            total += cores * (period.ended_at - period.started_at)
        return total / 3600

    def _named_by(self, stage: Stage, blanks: Blanks) -> set[bytes]:
        named: set[bytes] = set()
        for program in watched_programs(stage.template).values():
            subject = subject_of(stage.template, program, blanks)
            mentions = mentions_of(
                subject, {**self.environ, **own_variables(stage.template, program, blanks)}
            )
            for path in subject.outputs:
                mentions.add_file(Word(path), subject.cwd, Use.MADE)
            named.update(mentions.files)
        return named

    def _files(self, ids: IdSet) -> Iterator[tuple[int, bytes, Seen]]:
        """Those that can be seen from here, and the program, whose modules an edit may have dropped."""
        for row in self.history.results(ids):
            move, code = self.lineup.moves.since(row.batch), self.history.codes[row.code]
            for seen in files_of(row.files).seen + code.files[:1]:
                if self.present.shares(path := move.apply(seen.path), code.host):
                    yield row.job, path, seen
