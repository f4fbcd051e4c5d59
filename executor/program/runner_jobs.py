"""Keeps as many runner jobs at the matcher as there are calls and room for, and tells how they end."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import structs

from pilotage.client import Client
from pilotage.core.errors import InputError, UnreachableError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.states import UNFINISHED, Outcome, PilotState, State
from pilotage.core.units import format_duration
from pilotage.executor.connection import CONFIG_VARIABLE, RunnerConfig
from pilotage.executor.program.calls import CallQueue
from pilotage.executor.program.dispatcher import Dispatcher, RoomReport
from pilotage.executor.program.matcher_watch import MatcherWatch
from pilotage.inputs.work import array_work
from pilotage.progress import STALL_SECONDS
from pilotage.records import PilotRecord
from pilotage.selection import selector

_RUNNERS_PER_CPU = 10
_BACK_OFF_SECONDS, _RETRY_SECONDS = 5.0, 0.5
_EXIT_SECONDS = 60.0
_VERDICTS = (Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT, Outcome.CANCELLED)
_log = logging.getLogger("pilotage")


class RunnerLimit(NamedTuple):
    """The most that the runners of one queue may be: in CPUs, and in number."""

    cpus: int | None
    runners: int | None

    def room(self, queue: CallQueue, pilots: list[PilotRecord]) -> int:
        """How many of the queue's runners the pilots could hold if they held nothing else."""
        need, room = queue.resources, 0
        for pilot in pilots:
            if pilot.state == PilotState.ACTIVE and set(queue.spec.options.tag) <= set(pilot.tags):
                cpus, gpus = round(pilot.cpus * WHOLE), round(pilot.gpus * WHOLE)
                total = Resources(cpus, pilot.mem, gpus, tuple(pilot.resources.items()))
                room += total.holds(need, max(round(pilot.cpus * _RUNNERS_PER_CPU), 1))
        room = min(room, self.runners or room)
        return room if self.cpus is None else Resources(self.cpus).holds(Resources(need.cpus), room)


class RunnerJobs:
    """Submits and cancels runner jobs, on its own thread since the matcher may be slow or away.

    `post` has a function run on the dispatcher's thread.
    """

    def __init__(
        self,
        client: Client,
        dispatcher: Dispatcher,
        post: Callable[[Callable[[], object]], None],
        config: RunnerConfig,
        watch: MatcherWatch,
        limit: RunnerLimit,
    ) -> None:
        self._client, self._dispatcher, self._post = client, dispatcher, post
        self._config, self._watch, self._limit = config, watch, limit
        self._pilots: list[PilotRecord] = []
        self._waiting: set[int] = set()
        self._pilots_read = self._jobs_read = -1
        """The watch's versions at which `_pilots` and `_waiting` were last read."""
        self._jobs: dict[int, CallQueue] = {}
        self._failed_at: dict[CallQueue, float] = {}
        self._unserved_since: dict[CallQueue, float] = {}
        self._heard_at = time.monotonic()
        self.is_settled = True
        """No runner is about to start or leave."""

    def round(self) -> None:
        try:
            if self._jobs or self._dispatcher.has_work:
                self._round()
        except UnreachableError as error:
            silence = time.monotonic() - self._heard_at
            if silence > self._client.settings.matcher_timeout:
                raise UnreachableError(f"{error}, for {format_duration(silence)} now") from None
        else:
            self._heard_at = time.monotonic()

    def close(self) -> None:
        """End the runner jobs at a matcher that stays. Those that hold no call leave by themselves."""
        if not self._jobs:
            return
        jobs = list(self._jobs)
        self._client.cancel(selector(jobs, states=["Waiting", "Matched"]))
        try:
            self._client.wait(jobs, 3)
        except TimeoutError:
            self._client.cancel(jobs)
            self._client.wait(jobs, _EXIT_SECONDS)

    def _round(self) -> None:
        self._catch_up()
        self._note_evictions()
        waiting, pilots = self._waiting, self._pilots
        active = [pilot for pilot in pilots if pilot.state == PilotState.ACTIVE]
        draining = {p.name for p in pilots if p.state == PilotState.DRAINING} - {p.name for p in active}
        leaving = set(self._dispatcher.dismissed)
        serving = Counter(queue for job, queue in self._jobs.items() if job not in leaving)
        wanting = {}
        for queue in list(self._dispatcher.queues):
            queued = sorted(job for job in waiting if self._jobs.get(job) is queue)
            room = self._limit.room(queue, pilots)
            if queued and room:
                wanting[queue] = queued[0]
            self._adjust(queue, min(queue.demand, max(room, 1)) - serving[queue], queued)
        self._watch.set_jobs(IdSet.of(self._jobs).spans())
        self._dispatcher.room = RoomReport(wanting, draining)
        self.is_settled = len(self._jobs) == sum(len(queue.runners) for queue in self._dispatcher.queues)

    def _catch_up(self) -> None:
        """Read again only what the matcher has said to have changed."""
        jobs_version, pilots_version = self._watch.jobs_version, self._watch.pilots_version
        as_of = time.monotonic()
        if jobs_version != self._jobs_read:
            self._client.channel.require_matcher()
            self._waiting = self._unfinished([State.WAITING])
            self._post(partial(self._dispatcher.requeued, self._waiting, as_of))
            for job in sorted(self._jobs.keys() - self._unfinished(UNFINISHED)):
                self._note_end(job)
        if pilots_version != self._pilots_read:
            self._pilots = list(self._client.pilots())
        self._jobs_read, self._pilots_read = jobs_version, pilots_version

    def _unfinished(self, states: Iterable[State]) -> set[int]:
        try:
            return set(self._client.select(list(self._jobs), state=[state.label for state in states]))
        except InputError:  # They ended, and somebody made the matcher forget them.
            return set()

    def _note_end(self, job: int) -> None:
        reason, has_failed, is_verdict = "it was forgotten", False, False
        with suppress(InputError):
            record = self._client.job(job)
            reason, has_failed = record.reason or "it exited", record.state == State.FAILED.label
            is_verdict = bool(record.attempts) and record.attempts[-1].outcome in _VERDICTS
            if has_failed and (said := self._client.stderr_tail(job).decode(errors="replace").strip()):
                reason += f": {said}"
        queue = self._jobs.pop(job)
        if has_failed:
            self._failed_at[queue] = time.monotonic()
        is_last = has_failed and queue not in self._jobs.values()
        self._post(partial(self._dispatcher.ended, job, reason, is_verdict, is_last))

    def _note_evictions(self) -> None:
        """A call that had to go back for its node's memory spends no reschedule."""
        while self._dispatcher.lost:
            job, number, calls = self._dispatcher.lost.popleft()
            with suppress(InputError):
                outcomes = {attempt.number: attempt.outcome for attempt in self._client.job(job).attempts}
                if outcomes.get(number) == Outcome.OUT_OF_MEMORY:
                    for call in calls:
                        call.evictions += 1

    def _may_submit(self, queue: CallQueue) -> bool:
        if queue not in self._failed_at:
            return True
        since_failure = time.monotonic() - self._failed_at[queue]
        if queue.runners:
            return since_failure > _BACK_OFF_SECONDS
        # Perhaps none can start. Wait until those still queued have failed too, which fails the calls.
        return since_failure > _RETRY_SECONDS and queue not in self._jobs.values()

    def _adjust(self, queue: CallQueue, missing: int, queued: list[int]) -> None:
        now = time.monotonic()
        if missing > 0 and self._may_submit(queue):
            self._failed_at.pop(queue, None)
            self._submit(queue, missing)
        elif queued and not queue.waiting:
            self._client.cancel(selector(queued, states="Waiting"))
            self._jobs_read = -1
        if not queued or queue.runners:
            self._unserved_since.pop(queue, None)
        elif now - self._unserved_since.setdefault(queue, now) > STALL_SECONDS:
            self._unserved_since[queue] = float("inf")
            _log.warning("Calls have had no runner for a minute. %s", self._client.why(queued[0]))

    def _submit(self, queue: CallQueue, count: int) -> None:
        spec = queue.spec
        config = msgspec.json.encode(structs.replace(self._config, interpreter=spec.interpreter)).hex()
        options = spec.options.updated({"env": {CONFIG_VARIABLE: config}, "name": "runner", "retries": 0})
        work = array_work(f"1-{count}", spec.command, options)
        # As an array, they would give calls a SLURM_ARRAY_TASK_ID that is not their program's.
        template = structs.replace(work.stages[0].template, kind="list", array=None)
        work = structs.replace(work, key=None, stages=[structs.replace(work.stages[0], template=template)])
        submitted = dict.fromkeys(self._client.submit_work(work, environ=spec.environ).ids, queue)
        self._jobs |= submitted
        self._post(partial(self._dispatcher.submitted.update, submitted))
