"""Keeps as many runner jobs at the matcher as there are calls and room for, and tells how they end."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import structs

from pilotage.client import Client
from pilotage.core.errors import InputError, UnreachableError
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.states import UNFINISHED, Outcome, PilotState, State
from pilotage.core.process.interpreter import python_module
from pilotage.core.units import format_duration
from pilotage.executor.connection import INVITATION_VARIABLE, Invitation
from pilotage.executor.program.call_queue import Lane
from pilotage.executor.program.dispatcher import Dispatcher, Outlook
from pilotage.inputs.work import array_work
from pilotage.progress import STALL_SECONDS
from pilotage.records import PilotRecord
from pilotage.selection import selector

_RUNNERS_PER_CPU = 10
_BACK_OFF_SECONDS, _LAST_WORD_SECONDS = 5.0, 0.5
_FAREWELL_SECONDS = 60.0
_VERDICTS = (Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.TIMED_OUT, Outcome.CANCELLED)
_log = logging.getLogger("pilotage")


class Staffing:
    """Has a thread of its own, since the matcher may be slow or away. `post` runs on the dispatcher's."""

    def __init__(
        self,
        client: Client,
        dispatcher: Dispatcher,
        post: Callable[[Callable[[], object]], None],
        invitation: Invitation,
        cpus: int | None,
    ) -> None:
        self._client, self._dispatcher, self._post, self._cpus = client, dispatcher, post, cpus
        self._invitation = {INVITATION_VARIABLE: msgspec.json.encode(invitation).hex()}
        self._jobs: dict[int, Lane] = {}
        self._failed_at: dict[Lane, float] = {}
        self._unserved_since: dict[Lane, float] = {}
        self._heard_at = time.monotonic()
        self.is_settled = True
        """No runner is about to start or leave."""

    def round(self) -> None:
        if not self._jobs and not self._dispatcher.has_work:
            self._heard_at = time.monotonic()
            return
        try:
            self._round()
        except UnreachableError as error:
            silence = time.monotonic() - self._heard_at
            if silence > self._client.settings.matcher_timeout:
                raise UnreachableError(f"{error}, for {format_duration(silence)} now") from None
        else:
            self._heard_at = time.monotonic()

    def close(self) -> None:
        """On a matcher that stays: see the runners out. Those that hold no call leave by themselves."""
        if not self._jobs:
            return
        jobs = list(self._jobs)
        self._client.cancel(selector(jobs, states=["Waiting", "Matched"]))
        try:
            self._client.wait(jobs, 3)
        except TimeoutError:
            self._client.cancel(jobs)
            self._client.wait(jobs, _FAREWELL_SECONDS)

    def _round(self) -> None:
        client, as_of = self._client, time.monotonic()
        client.channel.require_matcher()
        waiting = self._unfinished([State.WAITING])
        self._post(partial(self._dispatcher.requeued, waiting, as_of))
        for job in sorted(self._jobs.keys() - self._unfinished(UNFINISHED)):
            self._see_off(job)
        pilots = list(client.pilots())
        active = [pilot for pilot in pilots if pilot.state == PilotState.ACTIVE]
        draining = {p.name for p in pilots if p.state == PilotState.DRAINING} - {p.name for p in active}
        leaving = set(self._dispatcher.dismissed)
        staffed = Counter(lane for job, lane in self._jobs.items() if job not in leaving)
        wanting = {}
        for lane in list(self._dispatcher.lanes):
            queued = sorted(job for job in waiting if self._jobs.get(job) is lane)
            room = self._room(lane, active)
            if queued and room:
                wanting[lane] = queued[0]
            self._staff(lane, min(lane.demand, max(room, 1)) - staffed[lane], queued)
        self._dispatcher.outlook = Outlook(wanting, draining)
        self.is_settled = len(self._jobs) == sum(len(lane.runners) for lane in self._dispatcher.lanes)

    def _unfinished(self, states: Iterable[State]) -> set[int]:
        try:
            return set(self._client.select(list(self._jobs), state=[state.label for state in states]))
        except InputError:  # They ended, and somebody made the matcher forget them.
            return set()

    def _see_off(self, job: int) -> None:
        reason, has_failed, is_verdict = "it was forgotten", False, False
        with suppress(InputError):
            record = self._client.job(job)
            reason, has_failed = record.reason or "it exited", record.state == State.FAILED.label
            is_verdict = bool(record.attempts) and record.attempts[-1].outcome in _VERDICTS
            if has_failed and (said := self._client.stderr_tail(job).decode(errors="replace").strip()):
                reason += f": {said}"
        lane = self._jobs.pop(job)
        if has_failed:
            self._failed_at[lane] = time.monotonic()
        is_last = has_failed and lane not in self._jobs.values()
        self._post(partial(self._dispatcher.ended, job, reason, is_verdict, is_last))

    def _may_hire(self, lane: Lane) -> bool:
        if lane not in self._failed_at:
            return True
        rested = time.monotonic() - self._failed_at[lane]
        if lane.runners:
            return rested > _BACK_OFF_SECONDS
        # Perhaps none can start. Let those on their way show it, so that the calls can be told.
        return rested > _LAST_WORD_SECONDS and lane not in self._jobs.values()

    def _room(self, lane: Lane, pilots: list[PilotRecord]) -> int:
        """How many of the lane's runners the pilots could hold if they held nothing else."""
        need, room = lane.resources, 0
        for pilot in pilots:
            if set(lane.options.tag) <= set(pilot.tags):
                cpus, gpus = round(pilot.cpus * WHOLE), round(pilot.gpus * WHOLE)
                total = Resources(cpus, pilot.mem, gpus, tuple(pilot.resources.items()))
                room += total.holds(need, max(round(pilot.cpus * _RUNNERS_PER_CPU), 1))
        return room if self._cpus is None else Resources(self._cpus).holds(Resources(need.cpus), room)

    def _staff(self, lane: Lane, missing: int, queued: list[int]) -> None:
        now = time.monotonic()
        if missing > 0 and self._may_hire(lane):
            self._failed_at.pop(lane, None)
            self._hire(lane, missing)
        elif queued and not lane.queue:
            self._client.cancel(selector(queued, states="Waiting"))
        if not queued or lane.runners:
            self._unserved_since.pop(lane, None)
        elif now - self._unserved_since.setdefault(lane, now) > STALL_SECONDS:
            self._unserved_since[lane] = float("inf")
            _log.warning("Calls have had no runner for a minute. %s", self._client.why(queued[0]))

    def _hire(self, lane: Lane, count: int) -> None:
        options = lane.options.updated({"env": self._invitation, "name": "runner", "retries": 0})
        work = array_work(f"1-{count}", python_module("pilotage.executor.runner.main"), options)
        # As an array, they would give calls a SLURM_ARRAY_TASK_ID that is not their program's.
        template = structs.replace(work.stages[0].template, kind="list", array=None)
        work = structs.replace(work, key=None, stages=[structs.replace(work.stages[0], template=template)])
        hired = dict.fromkeys(self._client.submit_work(work).ids, lane)
        self._jobs |= hired
        self._post(partial(self._dispatcher.hired.update, hired))
