"""Who changed a file: the work's own jobs, which makes none of them stale, or someone else?

A job that names the file has left a footprint that says so. For a program that writes a file of its own
accord, there is only the time of the change to go by.
"""

import os
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

from pilotage.core.footprint.command import tools
from pilotage.core.footprint.command.mentions import Mentions, mentions_of
from pilotage.core.footprint.paths import UNKNOWN
from pilotage.core.footprint.record import INPUTS, OUTPUTS, REMOVALS, Seen, Use
from pilotage.core.footprint.subject import subject_of, watched_programs
from pilotage.core.model.ids import IdSet
from pilotage.core.model.rows import FootprintRow
from pilotage.core.model.spec import Program
from pilotage.core.protocol.requests import Period
from pilotage.submit.resume.pairing.pairs import Pairing
from pilotage.submit.resume.staleness.current_files import CurrentFiles
from pilotage.submit.resume.staleness.history import JobHistory

# The kernel dates files by a clock that lags by up to one tick.
_TICK = 0.02


class Author(Enum):
    """Who changed a file."""

    WORK = auto()
    LIKELY_WORK = auto()  # It happened while a job ran that could have done it.
    TIDYING_JOB = auto()  # Another program of the work removed it, as a last `rm tmp/*` would.
    OTHER_JOB = auto()
    USER = auto()


class Write(NamedTuple):
    """A job's change to a file, and how it left the file."""

    job: int
    batch: int
    left: Seen
    code: bytes


class Authors:
    """Works out who changed each file, from the jobs' footprints and from when they ran."""

    def __init__(self, pairing: Pairing, history: JobHistory, current: CurrentFiles) -> None:
        self._pairing, self._history, self._current = pairing, history, current
        self.of_output = cache(self._of_output)
        self._programs = cache(self._programs_of)
        self._programs_at = cache(self._programs_running_at)
        self._writers = cache(self._programs_of_writers)
        self._wipes = cache(self._wipes_earlier_outputs)
        self._last_end = cache(
            lambda programs: max(period.ended_at for period in self._by_programs[programs])
        )
        self._last_write = cache(self._write_that_left)
        self._main_program = cache(self._main_program_of)
        self.is_shared_input = cache(self._is_shared_input)
        self._makers = cache(self._programs_that_made)
        self._sharers = cache(self._programs_that_share)

    def of_input(self, path: bytes, row: FootprintRow, seen: Seen | None) -> Author:
        """Who changed an input since the job saw it. With no `seen`, it was not there."""
        if self._is_own(path):
            if seen and self._was_made_anew(path, row.batch, seen):
                return Author.OTHER_JOB
            return Author.LIKELY_WORK if self._written_only_by_programs_of(path, row.job) else Author.WORK
        harmless = self._programs(row.job) - {UNKNOWN} if seen else frozenset()
        fed = path if seen and seen.use is Use.FED else None
        suspects = (self._programs_at(time, fed) - harmless for time in self._current.change_times(path))
        return Author.LIKELY_WORK if any(suspects) else Author.USER

    def of_removal(self, path: bytes, job: int) -> Author:
        """Who removed a file that the job made."""
        if any(self._was_removed(each, job) for each in with_parents(path)):
            return Author.WORK
        removed_by = self._current.change_times(path)[0]
        if not self._running_at(removed_by):
            return Author.USER
        made_at, mine = self._last_periods[job].started_at, self._programs(job)
        suspects = {
            programs
            for programs, periods in self._by_programs.items()
            if periods[0].started_at - _TICK <= removed_by and made_at <= self._last_end(programs)
        }
        if any(programs - (mine - {UNKNOWN}) for programs in suspects):
            return Author.TIDYING_JOB
        is_wiped = any(programs and self._wipes(programs) for programs in suspects)
        return Author.LIKELY_WORK if is_wiped else Author.USER

    def of_emptying(self, folder: bytes) -> Author:
        is_timely = self._running_at(self._current.change_times(folder)[0])
        return Author.WORK if is_timely else Author.USER

    def has_built(self, path: bytes, batch: int, seen: Seen) -> bool:
        """Whether the work's own jobs changed this program. Only a footprint shows that, never the time."""
        return (
            path in self._writes
            and bool(self._last_write(path))
            and not self._was_made_anew(path, batch, seen)
        )

    def bystanders(self, path: bytes, reader: int) -> list[int]:
        """The jobs that seem to have written the file, but may only have run while the user edited it."""
        is_odd = path in self._writes and self._written_only_by_programs_of(path, reader)
        return [write.job for write in self._writes[path]] if is_odd else []

    def is_edited_in_place(self, path: bytes, row: FootprintRow) -> bool:
        """For a file that the job CHANGED: whether it may have read what it replaced.

        Not if the same program made the file on an earlier occasion, or if its jobs share it like a log.
        """
        program = self._main_program(row.code, row.batch)
        if program in self._makers(path) or program in self._sharers(path):
            return False
        return bool(self._last_write(path)) or not self.is_shared_input(path)

    def is_users(self, path: bytes) -> bool:
        """Whether it was there before any job that is known wrote to it. If not, it holds results."""
        return not self._makers(path)

    def _is_shared_input(self, path: bytes) -> bool:
        """Whether a file that jobs seem to have CHANGED is really an input that the user saved meanwhile.

        It is if other jobs with the same programs only read it, or if all saw one and the same change.
        """
        writes, readers = self._writes[path], self._readers.get(path, ())
        is_one_change = len({write.job for write in writes}) > 1 == len({each.left.digest for each in writes})
        witnesses = [writes[0].job] if is_one_change else readers
        return any(self._written_only_by_programs_of(path, job) for job in witnesses) and self.is_users(path)

    def _programs_that_made(self, path: bytes) -> set[frozenset[bytes]]:
        writes = (*self._writes.get(path, ()), *self._foreign_writes.get(path, ()))
        return {self._main_program(each.code, each.batch) for each in writes if each.left.use is Use.MADE}

    def _programs_that_share(self, path: bytes) -> set[frozenset[bytes]]:
        by_job = {each.job: self._main_program(each.code, each.batch) for each in self._writes[path]}
        return {program for program, count in Counter(by_job.values()).items() if count > 1}

    def _main_program_of(self, digest: bytes, batch: int) -> frozenset[bytes]:
        code, move = self._history.codes[digest], self._pairing.moves.since(batch)
        return frozenset(move.apply(seen.path) for seen in code.files[:1] or code.system)

    @cached_property
    def _readers(self) -> dict[bytes, list[int]]:
        """The jobs that read each file which jobs have also written."""
        readers = defaultdict(list)
        for row in self._history.footprints:
            for path, seen in self._pairing.seen_by(row):
                if seen.use in INPUTS and path in self._writes:
                    readers[path].append(row.job)
        return readers

    def _of_output(self, path: bytes) -> Author:
        """Who changed a file since one of its writers left it."""
        if self._is_own(path):
            return Author.WORK
        current = self._current
        if not any(current.is_as_seen(path, write.left) for write in self._foreign_writes.get(path, ())):
            return Author.USER
        longest = max((write.left for write in self._writes[path]), key=lambda left: left.size)
        return Author.WORK if current.begins_as_seen(path, longest) else Author.OTHER_JOB

    def _is_own(self, path: bytes) -> bool:
        """Whether the work's jobs left it as it is. A lost attempt has no footprint, so times count too."""
        if path not in self._writes:
            return False
        return bool(self._last_write(path) or self._running_at(self._current.change_times(path)[0]))

    def _written_only_by_programs_of(self, path: bytes, reader: int) -> bool:
        """Whether all jobs that seem to write it run the same programs as `reader`, which only read it."""
        programs = self._programs(reader)
        return bool(programs) and self._writers(path) == {programs}

    def _write_that_left(self, path: bytes) -> Write | None:
        writes = reversed(self._writes[path])
        return next((write for write in writes if self._current.is_as_seen(path, write.left)), None)

    def _was_made_anew(self, path: bytes, batch: int, seen: Seen) -> bool:
        """Whether the file is the result of a job that has run again since, and has come out differently."""
        write = self._last_write(path)
        if write is None or write.left.use is Use.APPENDED or write.batch <= batch:
            return False
        return any(old.left.digest == seen.digest for old in self._foreign_writes.get(path, ()))

    def _was_removed(self, path: bytes, maker: int) -> bool:
        """Whether a job removed it. A removal before its `maker` started does not count."""
        removers = [write.job for write in self._writes.get(path, ()) if write.left.use in REMOVALS]
        periods = self._last_periods if removers else {}
        return any(periods[job].ended_at >= periods[maker].started_at for job in removers)

    @cached_property
    def _writes(self) -> dict[bytes, list[Write]]:
        return self._by_path(self._history.footprints)

    @cached_property
    def _foreign_writes(self) -> dict[bytes, list[Write]]:
        return self._by_path(self._history.foreign_footprints())

    def _by_path(self, rows: Iterable[FootprintRow]) -> dict[bytes, list[Write]]:
        writes = defaultdict(list)
        for row in rows:
            for path, seen in self._pairing.seen_by(row):
                if seen.use in OUTPUTS or seen.use in REMOVALS:
                    writes[path].append(Write(row.job, row.batch, seen, row.code))
        return dict(writes)

    @cached_property
    def _last_periods(self) -> dict[int, Period]:
        return {period.job: period for period in self._history.periods}

    @cached_property
    def _timeline(self) -> tuple[list[Period], list[float]]:
        """The attempts by their starts, and with each the latest end so far."""
        periods = sorted(self._history.periods, key=lambda period: period.started_at)
        return periods, list(accumulate((period.ended_at for period in periods), max))

    def _running_at(self, time: float) -> list[int]:
        periods, ends = self._timeline
        high = bisect_right(periods, time + _TICK, key=lambda period: period.started_at)
        return [period.job for period in periods[bisect_left(ends, time) : high] if period.ended_at >= time]

    @cached_property
    def _by_programs(self) -> dict[frozenset[bytes], list[Period]]:
        groups = defaultdict(list)
        for period in self._timeline[0]:
            groups[self._programs_of(period.job)].append(period)
        return groups

    def _wipes_earlier_outputs(self, programs: frozenset[bytes]) -> bool:
        """Whether every earlier job with these programs lacks an output. A user would delete only a few."""
        periods = self._by_programs[programs]
        earlier = IdSet.of(period.job for period in periods if period.ended_at < periods[-1].started_at)
        for row in self._history.results(earlier):
            outputs = [path for path, seen in self._pairing.seen_by(row) if seen.use in OUTPUTS]
            if outputs and all(map(self._current.status, outputs)):
                return False
        return True

    def _programs_running_at(self, time: float, fed: bytes | None) -> frozenset[bytes]:
        """Leaves out the programs that have the file `fed` as their stdin."""
        found: set[bytes] = set()
        for job in self._running_at(time):
            is_fed = fed and any(mentions.files.get(fed) is Use.FED for _, mentions in self._mentions(job))
            found |= self._programs(job) & {UNKNOWN} if is_fed else self._programs(job)
        return frozenset(found)

    def _programs_of_writers(self, path: bytes) -> set[frozenset[bytes]]:
        """Empty if any command says that it writes the file."""
        writes = self._writes[path]
        is_undeclared = all(write.left.use is Use.CHANGED for write in writes)
        return {self._programs(write.job) for write in writes} if is_undeclared else set()

    def _programs_of(self, job: int) -> frozenset[bytes]:
        """The job's programs that might write a file it does not name. `UNKNOWN` stands for bash itself."""
        found = set()
        for program, mentions in self._mentions(job):
            found |= {named.text for named in (*mentions.scripts, *mentions.sources)}
            found |= {named.text for named in mentions.programs} - tools.PREDICTABLE - tools.SHELLS
            if mentions.has_unknown_files or Use.REMOVED in mentions.globs.values() or program.pod:
                found.add(UNKNOWN)
        return frozenset(found)

    def _mentions(self, job: int) -> Iterable[tuple[Program, Mentions]]:
        stage, blanks = self._pairing.locate(job)
        for program in watched_programs(stage.template).values():
            env = {name: blanks.fill(value) for name, value in program.env}
            yield program, mentions_of(subject_of(stage.template, program, blanks), env)


def with_parents(path: bytes) -> Iterable[bytes]:
    while path != b"/":
        yield path
        path = os.path.dirname(path)
