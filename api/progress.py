"""Waiting for jobs: how far they have come, and noticing when they come no further."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import cycle
from typing import TypeAlias

from msgspec import Struct

from pilotage.connection.paging import in_groups
from pilotage.core.errors import InputError, UnreachableError, WaitTimeoutError
from pilotage.core.model.ids import MAX_JOB_ID, IdSet, Spans
from pilotage.core.model.states import UNFINISHED, State
from pilotage.core.protocol.requests import Counts, Selector, Watch, WatchAnswer
from pilotage.core.units import format_duration, plural
from pilotage.inputs.options.values import as_duration, parsed
from pilotage.reader import Reader
from pilotage.records import JobRecord, labelled
from pilotage.selection import Jobs, selector

Duration: TypeAlias = float | str | timedelta
STALL_SECONDS = 60.0


class Progress(Struct, frozen=True):
    """How far the jobs of a wait have come."""

    counts: dict[str, int]
    """By state, as in `status`."""
    seconds: float
    """Since the waiting began."""
    held: int = 0
    """How many of the jobs are held."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def unfinished(self) -> int:
        return sum(self.counts[state.label] for state in UNFINISHED)

    @property
    def all_done(self) -> bool:
        return self.counts[State.DONE.label] == self.total


class StallWatch:
    """Explains, once for each standstill, why the first waiting job waits."""

    def __init__(self, client: Reader, for_run: bool = False) -> None:
        self._client, self._looks_at_later_jobs = client, for_run
        self._is_for_run = for_run
        """A run is told of held jobs by the matcher, so they are not mentioned here."""
        self._counts: dict[str, int] | None = None
        self._due: float | None = None

    def check(self, progress: Progress, ids: IdSet) -> str | None:
        if progress.counts != self._counts:
            self._counts, self._due = progress.counts, time.monotonic() + STALL_SECONDS
            reports_held = progress.held and not self._is_for_run
            if reports_held and progress.unfinished == progress.counts[State.BLOCKED.label]:
                held = plural(progress.held, "job")
                return f"All that is left is Blocked, with {held} held: `pilotage release` lets them start."
        if self._due is None or time.monotonic() < self._due:
            return None
        self._due = None
        for state in (State.WAITING, State.BLOCKED, State.MATCHED):
            if waiting := self._client.select(Selector(ids.spans(), states=frozenset({state}))):
                return f"Nothing has moved for a minute. {self._client.why(waiting.first())}"
        return self._later_job(ids) if self._looks_at_later_jobs else None

    def _later_job(self, ids: IdSet) -> str | None:
        """A run's job may submit another and wait for it, and would complain only in its own output."""
        later = IdSet([(ids.last(), MAX_JOB_ID)]) - ids
        # To name those IDs would be an error, as there may be no such job.
        waiting = later & self._client.select(Selector(states=frozenset({State.WAITING})))
        if not waiting:
            return None
        self._looks_at_later_jobs = False
        return (
            "Nothing has moved for a minute. If one of this run's jobs waits for a job queued since, "
            f"that needs a pilot of its own. {self._client.why(waiting.first())}"
        )


class JobWaiter:
    """One wait, with its deadline. It outlasts a matcher that restarts or is suspended."""

    def __init__(self, client: Reader, jobs: Jobs, timeout: object) -> None:
        self._client, self._began = client, time.monotonic()
        self._timeout = parsed("timeout", as_duration, timeout)
        chosen = selector(jobs)
        self._has_no_jobs = chosen.ids == []
        with client.channel.patience.until(self._gives_up):
            self.ids = client.select(chosen)
        client.knew_matcher |= not client.stale

    def _watch(self, ids: Spans, seconds: float, report: bool = False) -> WatchAnswer:
        """After `seconds`, or when all are final. With `report`, also some of those that are."""
        if (left := self.seconds_left) is not None:
            seconds = min(seconds, left)
        return self._ask(Watch(ids, seconds, ids if report else []))

    def _progress(self, groups: list[WatchAnswer]) -> Progress:
        counts = sum((Counter(group.counts) for group in groups), Counter[State]())
        return Progress(labelled(counts), self._elapsed, sum(group.held for group in groups))

    def _check_time(self, unfinished: int) -> None:
        if self._timeout is not None and self._elapsed >= self._timeout:
            left = plural(unfinished, "job")
            raise WaitTimeoutError(f"{left} still unfinished after {format_duration(self._timeout)}")

    def wait(
        self, on_progress: Callable[[Progress], None] | None, on_notice: Callable[[str], None] | None
    ) -> Progress:
        """Widely scattered jobs are watched in groups, which take turns."""
        if self._has_no_jobs:
            return self._progress([])
        stall, groups = StallWatch(self._client), in_groups(self.ids.spans()) or [[]]
        answers = [self._watch(group, 0) for group in groups]
        turns = cycle(range(len(groups)))
        while True:
            if any(_has_unfinished(answer.counts) for answer in answers):
                turn = next(turn for turn in turns if _has_unfinished(answers[turn].counts))
                answers[turn] = self._watch(groups[turn], 0.5)
            progress = self._progress(answers)
            if on_progress:
                on_progress(progress)
            if not progress.unfinished:
                return progress
            self._check_time(progress.unfinished)
            if on_notice and (notice := stall.check(progress, self.ids)):
                on_notice(notice)

    def endings(self) -> Iterator[JobRecord]:
        groups = deque(map(IdSet, in_groups(self.ids.spans())))
        while groups:
            answer = self._watch((ids := groups.popleft()).spans(), 0.1, report=True)
            if ended := IdSet(answer.ended):
                ids -= ended
                yield from self._client.jobs(ended)
            elif answer.counts:
                self._check_time(len(ids) + sum(map(len, groups)))
            if ids and answer.counts:  # With no counts, they were forgotten meanwhile.
                groups.append(ids)

    @property
    def seconds_left(self) -> float | None:
        return None if self._timeout is None else max(self._timeout - self._elapsed, 0)

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _ask(self, watch: Watch) -> WatchAnswer:
        client, channel = self._client, self._client.channel
        with channel.patience.until(self._gives_up):
            answer = channel.read(watch, WatchAnswer)
            client.knew_matcher |= channel.connector.answered_live
            if not (channel.connector.answered_live or channel.has_store()):
                raise InputError(f"nothing has been submitted to {client.folder}, or it was removed")
            if channel.connector.answered_live or not _has_unfinished(answer.counts):
                return answer
            if not (client.knew_matcher or channel.connector.view.claim):
                raise UnreachableError(
                    f"no matcher is running on {client.folder}, so these jobs cannot finish: "
                    "start one with `pilotage matcher start --detach`, or use `pilotage run`"
                )
            return channel.call(watch, WatchAnswer)

    def _gives_up(self, silence: float) -> bool:
        channel, settings = self._client.channel, self._client.settings
        if self._timeout is not None and self._elapsed > self._timeout and silence > 1:
            raise WaitTimeoutError(
                f"the time to wait has passed, and {channel.connector.describe_silence(silence)}"
            )
        # A matcher that still holds the folder may only be suspended.
        patient = channel.patience.obstacle or (
            silence <= settings.matcher_timeout and channel.connector.view.claim
        )
        return silence > settings.request_timeout and not patient


def _has_unfinished(counts: Counts) -> bool:
    return any(counts.get(state) for state in UNFINISHED)
