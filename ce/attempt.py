"""One job in its worker, from the launch until nothing of it is left.

    a look at its files -> output files opened -> launch -> started -> the payload exits, or is ended
        -> its other processes are ended -> the result is held, if a SIGTERM may be on its way
        -> pipes emptied -> a second look at its files -> scratch removed

An inner CE drives the first steps through the public methods. The worker calls `settle` after every event.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import filterfalse
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pilotage.ce import verdict
from pilotage.ce.inner import LaunchError, launch_timed_out
from pilotage.ce.job import PlainJob
from pilotage.ce.messages import Launching, RunBeside, Started
from pilotage.ce.output.thread import JobOutput
from pilotage.ce.pipelines import PipelineWatch
from pilotage.ce.processes import tree
from pilotage.ce.processes.job_processes import Family, OnExit
from pilotage.ce.processes.memory import MemoryMeter
from pilotage.ce.processes.spawn import describe_error
from pilotage.ce.scratch.shared_memory import SegmentWatch
from pilotage.ce.verdict import Ending, Exit
from pilotage.ce.worker import side_processes
from pilotage.ce.worker.footprints import Looks
from pilotage.ce.worker.output_files import Opening, named_files
from pilotage.core.file_errors import is_out_of_room, is_passing
from pilotage.core.model.states import Outcome
from pilotage.core.results import ContainerStatus, Fault, Result
from pilotage.core.text import printable
from pilotage.core.units import format_duration, format_size

if TYPE_CHECKING:
    from pilotage.ce.worker.main import Worker

_LINE_PATIENCE = 0.02
_SETTLE_IN_AFTER = 0.25
_LAST_LOOK_SECONDS = 1.0
_SHORTEST_WAIT = 0.05
_RETRY_SECONDS = 0.5
_SAMPLE_WITH_LIMIT, _SAMPLE_WITHOUT_LIMIT = 0.25, 10.0
STOP_SIGNALLED = "the pilot was told to stop"
_LEASE_RAN_OUT = Ending(Outcome.RETURNED, "its pilot's lease had run out")


def _no_process(pid: int) -> bool:
    return False


class Attempt:
    # What an inner CE may set.
    grace: float
    containers: dict[str, ContainerStatus] | None = None
    enter: Sequence[bytes] = ()
    """The words that run a command in the job's container."""
    mem_limit: int

    started_at: float | None = None
    output: JobOutput | None = None
    """What it has printed, once its processes are gone."""
    pipelines: PipelineWatch | None = None
    _exit: Exit | None = None
    _ending: Ending | None = None
    _warning: int | None = None
    _meter: MemoryMeter | None = None
    _looks: Looks | None = None
    _opening: Opening | None = None
    _ended_at: float | None = None
    _is_long = _told_start = _suspect = _leads_line = _was_ended = _awaits_look = False
    _started_on_clock = _held_until = 0.0
    _launch_deadline: object = None
    _waiting_beside: tuple[RunBeside, ...] = ()

    def __init__(self, worker: Worker, job: PlainJob) -> None:
        self.worker = worker
        self.job = job
        self.loop = worker.loop
        self.scratch = worker.scratch
        self.grace = self._pilot_grace = worker.setup.grace if job.grace is None else job.grace
        self.mem_limit = job.mem
        self._step_seconds = job.launch_timeout
        self.is_runtime: Callable[[int], bool] = _no_process
        """Tells the processes that only serve the payload. They get no SIGTERM, and use no `mem_limit`."""
        self._segments = SegmentWatch(self.scratch.private_folder)
        self.family = Family(job, self.loop, worker.kill_switch, self._segments.look)
        self.capture = worker.capture
        self.capture.begin(job)
        self.env: dict[bytes, bytes] = {}
        self.own_env: dict[bytes, bytes] = {}
        """The part of `env` that was set for this job, and not inherited."""
        self.payloads: list[int] = []
        """The processes under which a checkpoint signal looks for the program."""
        self.cleanups: list[Callable[[], object]] = []

    # For inner CEs.

    @property
    def is_over(self) -> bool:
        """The outcome is decided, and nothing more should be started."""
        return self._exit is not None or self._ending is not None

    @property
    def is_ending(self) -> bool:
        """It is being ended, as opposed to having exited."""
        return self._ending is not None

    def spawn(
        self, program: bytes, argv: Sequence[bytes], env: Mapping[bytes, bytes], on_exit: OnExit
    ) -> int:
        """Start a process in the job's folder, with its output captured. May raise LaunchError."""
        return self.family.spawn(program, argv, env, self.capture.inlets(None), on_exit)

    def mark_started(self) -> None:
        """There is positive evidence that the payload runs."""
        self._launch_deadline = None
        if self.started_at is not None:
            return
        job = self.job
        self.started_at = self.worker.progress[0] = time.time()
        self._started_on_clock = time.monotonic()
        if self._is_long or job.member is not None or job.ready is not None:
            self._announce()
        if job.time_limit is not None:
            self.after_running(job.time_limit, self._time_out)
        if job.ready is not None:
            side_processes.ReadyCheck(self, job.ready).run()
        for order in self._waiting_beside:
            self.run_beside(order)

    def conclude(self, exit: Exit) -> None:
        """The payload has ended."""
        if self._exit is not None:
            return
        if self.pipelines is not None and not exit.code:
            exit = self.pipelines.failure() or exit
        self._exit, self._ended_at = exit, time.time()
        if self._ending is None:
            now = time.monotonic()
            self._suspect = verdict.may_be_slurms_doing(exit, now - self.worker.continued_at)
            hold = verdict.HOLD_SECONDS if self._suspect else verdict.precaution(now - self._started_on_clock)
            if hold:
                self._held_until = now + hold
                self.loop.call_later(hold, lambda: None)

    def fail_launch(self, reason: str, fault: Fault | None = None) -> None:
        self._decide(Ending(Outcome.LAUNCH_FAILED, reason, fault))

    def expect_start(self, seconds: float, reason: str | None = None) -> None:
        """Fail the launch unless `mark_started`, or this again, is called in time."""
        deadline = self._launch_deadline = object()
        self._step_seconds = max(seconds, self.job.launch_timeout)
        if self._is_long and self.started_at is None:
            self.worker.tell(Launching(self._step_seconds))

        def check() -> None:
            if self._launch_deadline is deadline and not self.is_over:
                self.fail_launch(reason or launch_timed_out(seconds))

        self.after_running(seconds, check)

    def after_running(self, seconds: float, callback: Callable[[], object]) -> None:
        """Call back later. The time for which the job is paused does not count."""
        due = self.family.clock() + seconds

        def check() -> None:
            if (left := due - self.family.clock()) > 0:
                self.loop.call_later(max(left, _SHORTEST_WAIT), check)
            else:
                callback()

        self.loop.call_later(seconds, check)

    # For the worker.

    def launch(self, base_env: Mapping[bytes, bytes]) -> None:
        if self.is_over:
            return
        job = self.job
        # Any step of a launch can block, so the pool kills a worker that is silent for too long.
        self.loop.call_later(min(_SETTLE_IN_AFTER, job.launch_timeout / 2), self._settle_in)
        self._set_variables(base_env)
        if job.subject is None:
            self._prepare()
        else:
            self._looks = Looks(self.worker.file_thread, job.subject, self.env, self.own_env)
            self._awaits_look = True
            self.expect_start(job.launch_timeout, "the files that it names do not answer")
            self.go_on()

    def go_on(self) -> None:
        """A step of the launch may be over in the file thread."""
        if self.is_over:
            return
        if self._awaits_look and self._looks and not self._looks.is_busy:
            self._awaits_look, self._launch_deadline = False, None
            self._prepare()
        elif self._opening and not self._opening.is_busy:
            self._take_files(self._opening)

    def lead_line(self) -> None:
        """Other jobs wait behind it, and must go back unless it ends soon."""
        if self._is_long or self.is_ending:
            self.worker.hand_back()
        elif not self._leads_line:
            self._leads_line = True
            self.loop.call_later(_LINE_PATIENCE, self._turn_out_long)

    def crash(self, error: Exception) -> None:
        """The inner CE raised."""
        if isinstance(error, LaunchError):
            self.fail_launch(printable(error.reason, 400), error.fault)
        elif self.started_at is None:
            self.fail_launch(f"the launch failed: {describe_error(error)}")
        else:
            self._decide(Ending(Outcome.LOST, f"its worker failed: {describe_error(error)}"))
        self.family.reap()

    def end(self, outcome: Outcome, reason: str) -> None:
        self._was_ended = True
        if self._looks and self._looks.is_finishing:
            self.loop.call_later(_LAST_LOOK_SECONDS, self._looks.give_up)
        self.family.reap()  # A payload that has exited by itself keeps its result.
        if outcome is Outcome.INTERRUPTED and self._suspect:
            self.interrupt(reason)
        else:
            self._decide(Ending(outcome, reason))
        if outcome in (Outcome.INTERRUPTED, Outcome.LOST):  # The pilot cannot wait for a pod's longer grace.
            self.loop.call_later(self._pilot_grace, self.family.kill)

    def interrupt(self, reason: str = STOP_SIGNALLED) -> None:
        """SIGTERM reached the worker, so the payload may have had it too, and have exited of it."""
        if self._ending is None and (self._exit is None or time.monotonic() < self._held_until):
            self._ending, self._held_until = Ending(Outcome.INTERRUPTED, reason), 0.0

    def hurry(self) -> None:
        self.grace = 0.0
        if self.is_over:
            self.family.kill()

    def warn(self, number: int) -> None:
        self.family.reap()
        if self.is_over:
            return
        if self.started_at is None:
            self._decide(Ending(Outcome.RETURNED, "the pilot is about to end"))
            return
        self._warning = number
        listeners = [pid for root in self.payloads for pid in tree.listeners(root, number, self.is_runtime)]
        tree.send(listeners or filterfalse(self.is_runtime, tree.with_descendants(self.payloads)), number)

    def run_beside(self, order: RunBeside) -> None:
        if self.started_at is None:
            self._waiting_beside += (order,)
        elif not self.is_over:
            side_processes.run_beside(self, order)

    def settle(self) -> Result | None:
        """Take the next step towards the end. The result, once nothing is left but output to write."""
        if self._exit is None and self._ending is None:
            return None
        self._end_opening()
        self.worker.note_obstacle(None)
        if self.family.alive:
            # Either nothing has run that could have anything to save, or the next attempt may be running.
            if self.started_at is None or not self.worker.is_permitted():
                self.family.kill()
            self.family.terminate(self.grace, self.is_runtime)
            return None
        if self._held_until and time.monotonic() < self._held_until:
            return None
        self.output = output = self.output or self.capture.finish()
        if output and self.worker.inner_reads_output and not (output.is_closed or self._was_ended):
            return None
        if self._looks and not self._has_looked(self._looks):
            return None
        return self._tidy(self._result())

    def _prepare(self) -> None:
        """Enter the job's folder and open its output files. May be repeated."""
        job = self.job
        if self.is_over:
            return
        try:
            os.chdir(job.cwd)
        except OSError as error:
            self._meet(f"cannot enter the folder {printable(job.cwd, 200)}: {describe_error(error)}", error)
            return
        if (job.stdout is None and job.stderr is None) or not named_files(job):
            self._launch_payload()
        else:
            self._opening = Opening(self.worker.file_thread, job, self.worker.is_permitted)
            self.expect_start(job.launch_timeout, "the files for its output do not answer")
            self.go_on()

    def _take_files(self, opening: Opening) -> None:
        self._launch_deadline = None
        try:
            self.capture.redirect(opening.take_files())
        except LaunchError as error:
            self._meet(error.reason, error.__cause__)
            return
        finally:
            self._end_opening()
        self._launch_payload()

    def _end_opening(self) -> None:
        opening, self._opening = self._opening, None
        if opening:
            opening.end()

    def _meet(self, obstacle: str, cause: BaseException | None) -> None:
        """A fault of the file system would fail every job in the queue, so the launch waits for its end."""
        if not self.worker.is_permitted():
            self._decide(_LEASE_RAN_OUT)
        elif is_passing(cause) or is_out_of_room(cause):
            self.worker.note_obstacle(obstacle)
            self.loop.call_later(_RETRY_SECONDS, self._prepare)
        else:
            self.fail_launch(obstacle)

    def _launch_payload(self) -> None:
        job = self.job
        self.worker.note_obstacle(None)
        if job.pipefail or job.has_pipe:
            self._watch_pipelines(job)
        if not self.worker.is_permitted():  # Asked last, since the steps before can hang.
            self._decide(_LEASE_RAN_OUT)
            return
        self.worker.pin(job.cpu_set)
        self.worker.inner.launch(self)
        if self.started_at is None and self._launch_deadline is None:
            self.expect_start(job.launch_timeout)

    def _watch_pipelines(self, job: PlainJob) -> None:
        watch = self.pipelines = PipelineWatch(lambda: self.scratch.private_folder() + b"/pipelines")
        command, pipefail = job.command, job.pipefail
        command = (
            watch.line(command, pipefail)
            if isinstance(command, bytes)
            else tuple(watch.argv(command, pipefail))
        )
        self.job = replace(job, command=command, setup=job.setup and watch.line(job.setup, pipefail))

    def _has_looked(self, looks: Looks) -> bool:
        """A file system that hangs costs part of the footprint, and never the result."""
        if self.started_at is None:
            looks.give_up()
        elif not looks.is_finishing:
            looks.finish(self.output.written if self.output else None)
            self.loop.call_later(
                _LAST_LOOK_SECONDS if self._was_ended else self.job.launch_timeout, looks.give_up
            )
        return not looks.is_busy

    def _set_variables(self, base_env: Mapping[bytes, bytes]) -> None:
        job, folder = self.job, self.scratch.prepare()
        own = self.own_env = {b"TMPDIR": folder, **job.env, b"PILOTAGE_SCRATCH": folder, b"PWD": job.cwd}
        for number, (name, content) in enumerate(job.files.items()):
            own[name] = self.scratch.write_private(b"file%d" % number, content)
        deadline = job.deadline
        if job.time_limit is not None:
            deadline = min(time.time() + job.time_limit, deadline or float("inf"))
        if deadline is not None:
            own[b"PILOTAGE_DEADLINE"] = b"%d" % deadline
        self.env = {**base_env, **own}

    def _decide(self, ending: Ending) -> None:
        if not self.is_over:
            self._ending = ending

    def _announce(self) -> None:
        if self._told_start or self.started_at is None:
            return
        self._told_start = True
        self.worker.tell(Started(self.started_at))

    def _turn_out_long(self) -> None:
        self._is_long = True
        self.worker.hand_back()
        self._announce()

    def _settle_in(self) -> None:
        """The job lasts, so it is worth a title, a message and a look at its memory."""
        self.worker.show(f"job {self.job.id}")
        self._turn_out_long()
        self._report_launching()
        self._meter = MemoryMeter(self.mem_limit, lambda pid: self.is_runtime(pid))
        self._sample(self._meter, _SAMPLE_WITH_LIMIT)

    def _report_launching(self) -> None:
        if self.started_at is None:
            self.worker.tell(Launching(self._step_seconds))
            self.loop.call_later(max(self.job.launch_timeout / 2, _SHORTEST_WAIT), self._report_launching)

    def _sample(self, meter: MemoryMeter, interval: float) -> None:
        self._segments.look()
        self.family.cover_new_groups()
        if self.started_at is not None and self.family.alive and meter.exceeded():
            reason = f"used more than its {format_size(self.mem_limit)} of memory"
            self._decide(Ending(Outcome.OUT_OF_MEMORY, reason))
            self.family.kill()  # With a grace it would go on growing, at its neighbours' cost.
        later = interval if self.mem_limit else min(interval * 2, _SAMPLE_WITHOUT_LIMIT)
        self.loop.call_later(interval, lambda: self._sample(meter, later))

    def _time_out(self) -> None:
        self.family.reap()
        limit = format_duration(self.job.time_limit or 0)
        if self.capture.is_held_up:
            self._decide(Ending(Outcome.INTERRUPTED, f"its {limit} ran out while its output was held up"))
        elif owed := self.capture.take_held_up_time():
            self.after_running(owed, self._time_out)
        else:
            self._decide(Ending(Outcome.TIMED_OUT, f"exceeded its time limit of {limit}"))

    def _result(self) -> Result:
        exit, started = self._exit, self.started_at is not None
        ending = verdict.judge(exit, self._ending, started, self._warning)
        if ending.outcome is Outcome.SUCCEEDED and self._looks and self._looks.unmade:
            ending = Ending(
                Outcome.FAILED, f"did not make its --output {printable(self._looks.unmade[0], 200)}"
            )
        return Result(
            ending.outcome,
            ending.reason,
            exit.code if exit else None,
            exit.signal if exit else None,
            self.started_at,
            max(self._ended_at or time.time(), self.started_at or 0),
            self.family.cpu_seconds if started else None,
            self.family.peak_memory(self._meter.peak if self._meter else 0) if started else None,
            self.output.receipt if self.output else None,
            ending.fault,
            ending.outcome is Outcome.INTERRUPTED and verdict.has_checkpointed(exit, self._warning),
            self.containers,
            self._looks.footprint if self._looks and started else None,
        )

    def _tidy(self, result: Result) -> Result:
        warning = None
        if self._looks and self._looks.error:
            warning = f"a resume cannot check its files: {describe_error(self._looks.error)}"
        try:
            for cleanup in self.cleanups:
                cleanup()
            self.worker.inner.finish(self, result)
        except Exception as error:
            warning = f"bookkeeping failed: {describe_error(error)}"
        if not self.scratch.recycle():
            self._announce()  # A slow removal must not look like a launch that hangs.
            if not self.scratch.remove():
                warning = "part of its scratch folder could not be removed"
        return replace(result, reason=f"warning: {warning}") if warning and not result.reason else result
