"""One examination of the work's Done jobs."""

from collections.abc import Iterator

from pilotage.core.footprint.command.bash import Word
from pilotage.core.footprint.command.mentions import mentions_of
from pilotage.core.footprint.record import OUTPUTS, Seen, Use
from pilotage.core.footprint.subject import own_variables, subject_of, watched_programs
from pilotage.core.footprint.taking import declarations
from pilotage.core.model.ids import IdSet
from pilotage.core.model.rows import FootprintRow
from pilotage.core.model.spec import Blanks, Stage
from pilotage.submit.resume.pairing.pairs import Pairing, files_of
from pilotage.submit.resume.staleness.causes import CauseKind
from pilotage.submit.resume.staleness.changes import JobChanges
from pilotage.submit.resume.staleness.current_files import CurrentFiles
from pilotage.submit.resume.staleness.descendants import Descendants
from pilotage.submit.resume.staleness.history import JobHistory
from pilotage.submit.resume.staleness.replacements import Replacements
from pilotage.submit.resume.terms import Terms


class Review:
    """Which of the jobs `done` are out of date, and why."""

    def __init__(
        self, pairing: Pairing, history: JobHistory, terms: Terms, done: IdSet, replacements: Replacements
    ) -> None:
        self.pairing, self.history, self.environ, self.done = pairing, history, terms.environ, done
        self.current = CurrentFiles(terms.home)
        self.changes = JobChanges(pairing, history, self.current, terms.environ, done)
        self.stale, self.replacements = self.changes.stale, replacements
        self.stale.update(replacements.causes, done)

    def add_descendants(self) -> None:
        Descendants(self.pairing, self.history, self.changes.accepted_at).add_to(self.stale, self.done)

    def contested_outputs(self) -> set[bytes]:
        """Results of jobs whose index has changed, at paths that now belong to jobs which are yet to run."""
        left_behind = {
            path
            for row, path, seen in self.files(self.stale.ids(CauseKind.INDEX))
            if seen.use in OUTPUTS
            and self.current.status(path)
            and path not in self.named_by(*self.pairing.locate(row.job))
        }
        due = self.pairing.others(self.history.done) if left_behind else ()
        return {path for job in due for path in self.named_by(*job).keys() & left_behind}

    def named_by(self, stage: Stage, blanks: Blanks) -> dict[bytes, Use]:
        named: dict[bytes, Use] = {}
        for program in watched_programs(stage.template).values():
            subject = subject_of(stage.template, program, blanks)
            environ = {**self.environ, **own_variables(stage.template, program, blanks)}
            mentions = mentions_of(subject, environ)
            for path, use in declarations(subject).items():
                mentions.add_file(Word(path), subject.cwd, use)
            named.update(mentions.files)
        return named

    def files(self, ids: IdSet) -> Iterator[tuple[FootprintRow, bytes, Seen]]:
        """The jobs' files that this host can see, and their programs. An edit may have dropped a module."""
        for row in self.history.results(ids):
            move, code = self.pairing.moves.since(row.batch), self.history.codes[row.code]
            for seen in files_of(row.files).seen + code.files[:1]:
                if self.current.shares(path := move.apply(seen.path), code.host):
                    yield row, path, seen
