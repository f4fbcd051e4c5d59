"""Comparing what Done jobs used, and how they were described, with the present."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache

from pilotage.core.footprint.files.content import as_consumed, digest_of_value, is_folder, stamp_of
from pilotage.core.footprint.programs.search import find_on_path, is_system
from pilotage.core.footprint.record import FOLDER, INPUTS, REMOVALS, CodeRecord, Files, Seen, Use
from pilotage.core.footprint.subject import INDEX_VARIABLES
from pilotage.core.footprint.taking import matches_of
from pilotage.core.model.ids import IdSet
from pilotage.core.model.rows import FootprintRow
from pilotage.core.model.spec import ARRAY_VARIABLES, INDEX, Template, Text
from pilotage.core.payload.binds import Bind
from pilotage.submit.resume.pairing.moves import FolderMove
from pilotage.submit.resume.pairing.pairs import Pairing, files_of
from pilotage.submit.resume.staleness.authors import Author, Authors
from pilotage.submit.resume.staleness.causes import CauseKind, Causes
from pilotage.submit.resume.staleness.current_files import CurrentFiles
from pilotage.submit.resume.staleness.history import JobHistory

_STREAMS, _DECLARATIONS = ("stdout", "stderr"), ("input", "output")
_DISCARDED: Text = (b"/dev/null",)


class JobChanges:
    """What has changed for the Done jobs `ids`. They are compared when this is made."""

    def __init__(
        self,
        pairing: Pairing,
        history: JobHistory,
        current: CurrentFiles,
        environ: Mapping[bytes, bytes],
        ids: IdSet,
    ) -> None:
        self._pairing, self._history, self._current, self._environ = pairing, history, current, environ
        self.authors = Authors(pairing, history, current)
        self.stale = Causes()
        self.doubtful = Causes()
        """Changes that are put down to the work's own jobs only because of when they happened."""
        self.tidied = Causes()
        """Outputs that a later job of the work seems to have removed."""
        self.rewritten: list[tuple[bytes, FootprintRow]] = []
        """Files that were there before their jobs, and changed while those ran."""
        self.absent: set[bytes] = set()
        """Declared paths that their jobs did not find or make."""
        self.accepted_at: dict[int, float] = {}
        self.code_compared: set[bytes] = set()
        self.variables_compared: set[bytes] = set()
        self.jobs_with_files = 0
        self.system_changed: set[bytes] = set()
        self._ids = ids
        self._code_changes = cache(self._compare_code)
        self._matches = cache(lambda pattern: list(matches_of(pattern)))
        self._blamed: set[bytes] = set()
        self._inputs: set[bytes] = set()
        self._compare_descriptions()
        for row in history.results(ids):
            self._compare(row)
        self._look_for_shared_inputs()

    def _compare_descriptions(self) -> None:
        pairing = self._pairing
        for stage, old, jobs in pairing.predecessors:
            move, now = pairing.moves.since(old.batch), stage.template.paths
            for option in _STREAMS + (() if pairing.moves.is_format_1(old.batch) else _DECLARATIONS):
                before = set(map(move.apply_to_text, old.paths.get(option, ())))
                if _asks_for_more(option, before, set(now.get(option, ()))):
                    self.stale.add(CauseKind.OPTION, b"--" + option.encode(), jobs & self._ids)
            if self._is_bound_anew(_sources(old.paths, move), _sources(now, FolderMove())):
                self.stale.add(CauseKind.OPTION, b"--bind", jobs & self._ids)
            if pairing.renumbered and _uses_index(stage.template):
                self.stale.add(CauseKind.INDEX, b"", jobs & pairing.renumbered & self._ids)

    def _is_bound_anew(self, before: dict[bytes, bytes], now: dict[bytes, bytes]) -> bool:
        """A source that is gone was renamed, or was an allocation's scratch space."""
        replaced = (source for place, source in before.items() if now.get(place, source) != source)
        return any(map(self._current.status, replaced))

    def _compare(self, row: FootprintRow) -> None:
        move, files = self._pairing.moves.since(row.batch), files_of(row.files)
        for kind, name in self._code_changes(row.code, move, row.batch):
            if kind is not CauseKind.INDEX or row.job in self._pairing.renumbered:
                self.stale.add(kind, name, row.job)
        code = self._history.codes[row.code]
        if code.images or not code.variables.keys().isdisjoint(ARRAY_VARIABLES):
            self._compare_with_stage(code, row.job)
        self.jobs_with_files += bool(files.seen)
        for seen in files.seen:
            status = self._current.status(path := move.apply(seen.path))
            if seen.use in INPUTS:
                self._inputs.add(path)
            elif seen.use is Use.CHANGED and status and not files.accepted_at:
                self.rewritten.append((path, row))
            if seen.size == FOLDER:
                self._compare_folder(row, path, seen, exists=status is not None)
            elif status and seen.use is Use.CONSUMED:
                self._compare_consumed(row, path, seen, status)
            elif status is None or stamp_of(status) != seen.stamp:
                self._compare_file(row, path, seen, exists=status is not None)
        if files.patterns:
            self._look_for_new_inputs(row, move, files)
        self.absent.update(map(move.apply, files.absent))
        if files.accepted_at:
            self.accepted_at[row.job] = files.accepted_at

    def _compare_with_stage(self, code: CodeRecord, job: int) -> None:
        template = self._pairing.locate(job)[0].template
        for image, digest in template.digests:
            if code.images.get(image, digest) != digest:
                self.stale.add(CauseKind.IMAGE, image, job)
        # A job that reads the array's length would do other work in a longer array.
        for name, value in template.array.variables().items() if template.array else ():
            if name in code.variables and code.variables[name] != digest_of_value(value):
                self.stale.add(CauseKind.VARIABLE, b"$" + name, job)

    def _compare_file(self, row: FootprintRow, path: bytes, seen: Seen, exists: bool) -> None:
        """An input that is gone changes nothing: the result may be all that is left of it."""
        if seen.use in REMOVALS or (seen.use is Use.APPENDED if exists else seen.use in INPUTS):
            return
        current = self._current
        if current.is_as_seen(path, seen) or not current.shares(path, self._history.codes[row.code].host):
            return
        if seen.use is Use.CHANGED and self.authors.is_shared_input(path):
            if exists:
                self.doubtful.add(CauseKind.INPUT, path, row.job)
        elif not exists:
            self._note(self.authors.of_removal(path, row.job), CauseKind.GONE, path, row.job)
        elif seen.use in INPUTS:
            author = self.authors.of_input(path, row, seen)
            is_certain = author is Author.LIKELY_WORK and seen.use is Use.DECLARED
            self._note(Author.USER if is_certain else author, CauseKind.INPUT, path, row.job)
        elif self.authors.of_output(path) is Author.OTHER_JOB:
            self.stale.add(CauseKind.OVERWRITTEN, path, row.job)
        elif seen.use is Use.CHANGED and self._is_saved_anew(path, row):
            self.doubtful.add(CauseKind.INPUT, path, row.job)

    def _is_saved_anew(self, path: bytes, row: FootprintRow) -> bool:
        authors = self.authors
        is_users = authors.of_output(path) is Author.USER and authors.is_users(path)
        return is_users and authors.is_edited_in_place(path, row)

    def _look_for_shared_inputs(self) -> None:
        """An input that was saved while jobs ran looks, to each of them, like a file that it wrote."""
        writers = Counter(path for path, _ in self.rewritten)
        for path, row in self.rewritten:
            if (path in self._inputs or writers[path] > 1) and self.authors.is_shared_input(path):
                self.doubtful.add(CauseKind.INPUT, path, row.job)

    def _compare_consumed(self, row: FootprintRow, path: bytes, seen: Seen, status: os.stat_result) -> None:
        """The job took its input away, and another has come in its place."""
        is_new = not is_folder(status) and as_consumed(seen.path, status) != seen
        if is_new and self._current.shares(path, self._history.codes[row.code].host):
            self._note(self.authors.of_input(path, row, None), CauseKind.INPUT, path, row.job)

    def _compare_folder(self, row: FootprintRow, path: bytes, seen: Seen, exists: bool) -> None:
        current, authors = self._current, self.authors
        if (exists and not seen.digest) or not current.shares(path, self._history.codes[row.code].host):
            return
        if seen.use in INPUTS:
            for newer in current.newer_files(path, seen) if exists else ():
                self._note(authors.of_input(newer, row, None), CauseKind.INPUT, newer, row.job)
        elif exists and current.listing(path) != {}:
            return
        elif seen.use is not Use.FILLED or (seen.digest and not authors.is_users(path)):
            author = authors.of_emptying(path) if exists else authors.of_removal(path, row.job)
            self._note(author, CauseKind.EMPTIED if exists else CauseKind.GONE, path, row.job)

    def _look_for_new_inputs(self, row: FootprintRow, move: FolderMove, files: Files) -> None:
        known = {move.apply(seen.path) for seen in files.seen}
        for pattern in files.patterns:
            for path in self._matches(move.apply(pattern.glob)):
                if path in known or (status := self._current.status(path)) is None or is_folder(status):
                    continue
                if status.st_mtime > pattern.unlisted_up_to:
                    kind = CauseKind.INPUT if pattern.unlisted_up_to else CauseKind.NEW_INPUT
                    self._note(self.authors.of_input(path, row, None), kind, path, row.job)

    def _note(self, author: Author, kind: CauseKind, path: bytes, job: int) -> None:
        if author is Author.WORK:
            return
        causes = {Author.LIKELY_WORK: self.doubtful, Author.TIDYING_JOB: self.tidied}.get(author, self.stale)
        causes.add(kind, path, job)
        if kind is CauseKind.INPUT and author is not Author.OTHER_JOB and path not in self._blamed:
            self._blamed.add(path)  # Those that were running when it was saved had read it before.
            causes.add(kind, path, IdSet.of(self.authors.bystanders(path, job)) & self._ids)

    def _compare_code(self, digest: bytes, move: FolderMove, batch: int) -> list[tuple[CauseKind, bytes]]:
        code = self._history.codes[digest]
        programs = (*self._changed_programs(code, move, batch), *self._other_programs(code, move))
        return [*programs, *self._changed_variables(code, move)]

    def _changed_programs(
        self, code: CodeRecord, move: FolderMove, batch: int
    ) -> Iterator[tuple[CauseKind, bytes]]:
        current = self._current
        for seen in code.files:
            self.code_compared.add(path := move.apply(seen.path))
            differs = current.status(path) and not current.is_as_seen(path, seen, whole=True)
            if differs and current.shares(path, code.host) and not self.authors.has_built(path, batch, seen):
                yield CauseKind.CODE, path
        for seen in code.system:
            status = current.status(path := move.apply(seen.path))
            if status and status.st_size != seen.size and current.shares(path, code.host):
                self.system_changed.add(path)

    def _other_programs(self, code: CodeRecord, move: FolderMove) -> Iterator[tuple[CauseKind, bytes]]:
        """A command's name may now lead elsewhere, as after `module switch`."""
        programs = {seen.path: seen for seen in code.files}
        for name, earlier in code.on_path.items():
            path = find_on_path(name, self._environ.get(b"PATH", b""))
            if path is None or os.path.realpath(path) == os.path.realpath(move.apply(earlier)):
                continue
            if earlier not in programs or is_system(path):
                self.system_changed.add(path)
            elif not self._current.is_as_seen(path, programs[earlier], whole=True):
                yield CauseKind.CODE, path

    def _changed_variables(self, code: CodeRecord, move: FolderMove) -> Iterator[tuple[CauseKind, bytes]]:
        for name, digest in code.variables.items():
            if name in INDEX_VARIABLES and not digest:  # With a digest, the submitter set it.
                yield CauseKind.INDEX, b""
                continue
            if name in ARRAY_VARIABLES:
                continue
            value = self._environ.get(name)
            if value is not None or digest:  # Otherwise the script sets it itself.
                self.variables_compared.add(b"$" + name)
            if digest not in map(digest_of_value, (value, value and move.back.apply(value))):
                yield CauseKind.VARIABLE, b"$" + name


def _asks_for_more(option: str, before: set[Text], now: set[Text]) -> bool:
    """Whether the earlier run lacks what is wanted now. A stream with no path goes to the state folder."""
    return bool(now - before - {_DISCARDED} if now or option in _DECLARATIONS else before)


def _sources(paths: Mapping[str, list[Text]], move: FolderMove) -> dict[bytes, bytes]:
    """What is bound, by its place in the container. Any folder will do as /tmp."""
    binds = (
        Bind.parse(text) for (text,) in paths.get("bind", ()) if isinstance(text, bytes) and b":" in text
    )
    return {bind.place: move.apply(bind.source) for bind in binds if bind.place != b"/tmp"}


def _uses_index(template: Template) -> bool:
    texts = [text for texts in template.paths.values() for text in texts]
    for program in template.programs:
        texts += [*program.argv, program.line or (), program.cwd, *(value for _, value in program.env)]
    return any(INDEX in text for text in texts)
