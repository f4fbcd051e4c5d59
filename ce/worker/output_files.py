"""Opening the files of a job's `stdout` and `stderr`, in the worker's file thread."""

import os
from collections.abc import Callable
from contextlib import suppress

from pilotage.ce.errors import LaunchError, describe_error
from pilotage.ce.job import PlainJob
from pilotage.ce.output.file import OutputFile
from pilotage.ce.worker.file_thread import FileThread
from pilotage.core.payload.redirection import DISCARDED, destinations, set_aside_path
from pilotage.core.text import printable


def named_files(job: PlainJob) -> list[bytes]:
    places = destinations(job.stdout, job.stderr)
    return [place for place in places if isinstance(place, bytes) and place != DISCARDED]


class FileOpener:
    """One try to open a job's files. It begins at once, and `end` must be called after it."""

    def __init__(self, thread: FileThread, job: PlainJob, is_permitted: Callable[[], bool]) -> None:
        self._thread, self._job, self._is_permitted = thread, job, is_permitted
        self._files: dict[bytes, OutputFile] = {}
        self._error: Exception | None = None
        self.is_busy = self._is_wanted = True
        # The umask is the whole process's, so a thread that may hang cannot be the one to put it back.
        self._own_umask = None if job.umask is None else os.umask(job.umask)
        try:
            thread.run(self._open)
        except RuntimeError as error:  # The user's limit on processes counts threads too.
            self._error, self.is_busy = error, False

    def take_files(self) -> dict[bytes, OutputFile]:
        """Returns the files by the paths that the job gave, or raises the error that the try met."""
        if self._error:
            raise self._error
        files, self._files = self._files, {}
        return files

    def end(self) -> None:
        self._is_wanted = False
        if self._own_umask is not None:
            os.umask(self._own_umask)
        if self.is_busy:
            self._thread.abandon()
        else:
            self._drop_files()

    def _open(self) -> None:
        job = self._job
        by_real_path: dict[bytes, OutputFile] = {}
        try:
            for given in named_files(job):
                path = os.path.join(job.cwd, given)
                if (real := os.path.realpath(path)) not in by_real_path:
                    aside = set_aside_path(path, job.id, job.attempt) if job.keeps_earlier else None
                    by_real_path[real] = OutputFile(path, aside, self._may_replace, job.open_mode == "append")
                self._files[given] = by_real_path[real]
        except Exception as error:
            self._error = LaunchError(f"cannot write to {printable(given, 200)}: {describe_error(error)}")
            self._error.__cause__ = error
        self.is_busy = False
        if not self._is_wanted:
            self._drop_files()

    def _may_replace(self) -> bool:
        """After a hang, the file may be that of the next attempt."""
        return self._is_wanted and self._is_permitted()

    def _drop_files(self) -> None:
        with suppress(KeyError):  # Both threads may be here.
            while True:
                self._files.popitem()[1].drop()
