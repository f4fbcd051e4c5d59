"""The steps that lead up to the start of a job's process.

variables -> first half of the footprint -> working folder -> output files -> CPUs -> the inner CE
"""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from pilotage.ce.attempt import Attempt
from pilotage.ce.errors import LaunchError, describe_error
from pilotage.ce.inner import InnerCE
from pilotage.ce.pipelines import PipelineWatch
from pilotage.ce.worker.batch_script import prepare_script
from pilotage.ce.worker.file_thread import FileThread
from pilotage.ce.worker.footprints import FootprintWatch
from pilotage.ce.worker.output_files import FileOpener, named_files
from pilotage.core.errors import is_out_of_room, is_passing
from pilotage.core.model.states import Outcome
from pilotage.core.text import printable

_RETRY_SECONDS = 0.5
_LEASE_RAN_OUT = "its pilot's lease had run out"


class PayloadLauncher:
    """Launches a worker's attempts, one at a time. Steps that may hang are left to the file thread."""

    def __init__(
        self, inner: InnerCE, thread: FileThread, note_obstacle: Callable[[str | None], None]
    ) -> None:
        self._inner, self._thread, self._note_obstacle = inner, thread, note_obstacle
        self.footprint: FootprintWatch | None = None
        """That of the present attempt, if it names any files."""
        self._all_cpus = os.sched_getaffinity(0)
        self._cpu_set: tuple[int, ...] = ()
        self._awaited: FootprintWatch | None = None
        self._opener: FileOpener | None = None

    def launch(self, attempt: Attempt, base_env: Mapping[bytes, bytes]) -> None:
        _set_variables(attempt, base_env)
        if attempt.job.script is not None:
            prepare_script(attempt, attempt.job.script)
        if (subject := attempt.job.subject) is None:
            self._prepare(attempt)
        else:
            footprint = FootprintWatch(self._thread, subject, attempt.env, attempt.own_env)
            self.footprint = self._awaited = footprint
            attempt.expect_start(attempt.job.launch_timeout, "the files that it names do not answer")
            self.go_on(attempt)

    def go_on(self, attempt: Attempt) -> None:
        """To be called when the file thread has finished a step."""
        if attempt.is_over:
            return
        if self._awaited and not self._awaited.is_busy:
            self._awaited = attempt.launch_deadline = None
            self._prepare(attempt)
        elif self._opener and not self._opener.is_busy:
            self._take_files(attempt, self._opener)

    def stop(self) -> None:
        """Nothing is waited for any longer."""
        opener, self._opener, self._awaited = self._opener, None, None
        if opener:
            opener.end()
        self._note_obstacle(None)

    def _prepare(self, attempt: Attempt) -> None:
        """Enter the job's folder and open its output files. May be repeated."""
        job = attempt.job
        if attempt.is_over:
            return
        try:
            os.chdir(job.cwd)
        except OSError as error:
            obstacle = f"cannot enter the folder {printable(job.cwd, 200)}: {describe_error(error)}"
            self._wait_or_fail(attempt, obstacle, error)
            return
        if (job.stdout is None and job.stderr is None) or not named_files(job):
            self._start_payload(attempt)
        else:
            self._opener = FileOpener(self._thread, job, attempt.worker.is_permitted)
            attempt.expect_start(job.launch_timeout, "the files for its output do not answer")
            self.go_on(attempt)

    def _take_files(self, attempt: Attempt, opener: FileOpener) -> None:
        self._opener = attempt.launch_deadline = None
        try:
            attempt.capture.redirect(opener.take_files())
        except LaunchError as error:
            self._wait_or_fail(attempt, error.reason, error.__cause__)
            return
        finally:
            opener.end()
        self._start_payload(attempt)

    def _wait_or_fail(self, attempt: Attempt, obstacle: str, cause: BaseException | None) -> None:
        """A fault of the file system would fail every job in the queue, so the launch waits for its end."""
        if not attempt.worker.is_permitted():
            attempt.decide(Outcome.RETURNED, _LEASE_RAN_OUT)
        elif is_passing(cause) or is_out_of_room(cause):
            self._note_obstacle(obstacle)
            attempt.loop.call_later(_RETRY_SECONDS, lambda: self._prepare(attempt))
        else:
            attempt.fail_launch(obstacle)

    def _start_payload(self, attempt: Attempt) -> None:
        job = attempt.job
        self._note_obstacle(None)
        if job.pipefail or job.has_pipe:
            _watch_pipelines(attempt)
        if not attempt.worker.is_permitted():  # This is asked last, since the steps before can hang.
            attempt.decide(Outcome.RETURNED, _LEASE_RAN_OUT)
            return
        self._pin(job.cpu_set)
        self._inner.launch(attempt)
        if attempt.started_at is None and attempt.launch_deadline is None:
            attempt.expect_start(job.launch_timeout)

    def _pin(self, cpu_set: tuple[int, ...]) -> None:
        """Pin the worker itself, so that the payload is pinned from its first instruction."""
        if cpu_set != self._cpu_set:
            self._cpu_set = cpu_set
            try:
                os.sched_setaffinity(0, cpu_set or self._all_cpus)
            except OSError:  # None of these CPUs exists, and pinning is only an aid.
                with suppress(OSError):
                    os.sched_setaffinity(0, self._all_cpus)


def _set_variables(attempt: Attempt, base_env: Mapping[bytes, bytes]) -> None:
    job, folder = attempt.job, attempt.scratch.prepare()
    own = attempt.own_env = {b"TMPDIR": folder, **job.env, b"PILOTAGE_SCRATCH": folder, b"PWD": job.cwd}
    for number, (name, content) in enumerate(job.files.items()):
        own[name] = attempt.scratch.write_private(b"file%d" % number, content)
    deadline = job.deadline
    if job.time_limit is not None:
        deadline = min(time.time() + job.time_limit, deadline or float("inf"))
    if deadline is not None:
        own[b"PILOTAGE_DEADLINE"] = b"%d" % deadline
    attempt.env = {**base_env, **own}


def _watch_pipelines(attempt: Attempt) -> None:
    watch = attempt.pipelines = PipelineWatch(lambda: attempt.scratch.private_folder() + b"/pipelines")
    job, given = attempt.job, attempt.job.command
    command = (
        watch.line(given, job.pipefail) if isinstance(given, bytes) else (*watch.argv(given, job.pipefail),)
    )
    attempt.job = replace(job, command=command, setup=job.setup and watch.line(job.setup, job.pipefail))
