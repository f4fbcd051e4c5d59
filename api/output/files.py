"""Reading what jobs wrote to the files of `--stdout` and `--stderr`."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import cache

from pilotage.core.errors import InputError
from pilotage.core.model.rows import AttemptRow
from pilotage.core.payload.redirection import DISCARDED, files_of, set_aside_path
from pilotage.core.protocol.requests import GetHomes, Homes, JobPage, JobRow
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.reader import Reader
from pilotage.submit.resume.pairing.moves import move_since

_PIECE = 2**20
_CLOCKS_DIFFER = 2.0


class OutputFiles:
    """Finds and reads one stream's files, and remembers what was amiss with them."""

    def __init__(self, client: Reader, *, stderr: bool) -> None:
        self._home, self._stream = os.fsencode(client.dir), int(stderr)
        self._homes = cache(lambda: client.channel.read(GetHomes(), Homes))
        self._unreadable: dict[int, str] = {}
        self._changed: dict[int, bytes] = {}

    def named(self, job: JobRow, page: JobPage, row: AttemptRow) -> bytes | None:
        path = files_of(page.template_of(job, row), row.member, page.blanks_of(job, row))[self._stream]
        return None if path == DISCARDED else path

    def find(self, job: JobRow, page: JobPage, row: AttemptRow) -> bytes | None:
        """Where the attempt's output is now. The next attempt to run has set it aside, if there was any."""
        if row.started_at is None or (named := self.named(job, page, row)) is None:
            return None
        path = self._followed(named, row.batch)
        later = [each for each in job.attempts if each.member == row.member and each.number > row.number]
        for each in later:
            if self.named(job, page, each) == named:
                if os.path.exists(aside := set_aside_path(path, job.id, each.number)):
                    return aside
                if each.started_at is not None:
                    return None
        # An open attempt may have been followed by another since the matcher was asked.
        if row.ended_at is None and os.path.exists(aside := set_aside_path(path, job.id, row.number + 1)):
            return aside
        return path

    def read(self, path: bytes, row: AttemptRow, start: int = 0) -> Iterator[bytes]:
        """A negative `start` counts from the end."""
        try:
            if not stat.S_ISREG((status := os.stat(path)).st_mode):
                return
            if row.freed_at is not None and status.st_mtime > row.freed_at + _CLOCKS_DIFFER:
                self._changed[row.job] = path
            with open(path, "rb") as file:
                end = file.seek(0, os.SEEK_END)
                file.seek(start if start >= 0 else max(end + start, 0))
                # Only up to its present end, since what is printed may be going to this very file.
                while piece := file.read(min(_PIECE, max(end - file.tell(), 0))):
                    yield piece
        except OSError as error:
            if row.ended_at is not None:  # Another host's new file takes a while to show.
                self._unreadable[row.job] = f"{printable(path)}: {error.strerror}"

    def conclude(self, on_notice: Callable[[str], None] | None, strict: bool = True) -> None:
        """Say what was amiss, once all the rest has been given. If `strict`, a missing file is an error."""
        if on_notice and self._changed:
            job, path = next(iter(self._changed.items()))
            on_notice(f"{printable(path)} has changed since job {job} wrote it{_others(len(self._changed))}.")
        if self._unreadable:
            job, why = next(iter(self._unreadable.items()))
            problem = f"read the output of job {job}, {why}{_others(len(self._unreadable))}"
            if strict:
                raise InputError(f"cannot {problem}")
            if on_notice:
                on_notice(f"Cannot {problem}.")

    def _followed(self, path: bytes, batch: int) -> bytes:
        """The project's folder may have been renamed, with the state folder in it."""
        if os.path.lexists(path):
            return path
        moved = move_since(self._homes(), self._home, batch).apply(path)
        return moved if os.path.lexists(moved) else path


def _others(jobs: int) -> str:
    return f"; likewise for {plural(jobs - 1, 'more job')}" if jobs > 1 else ""
