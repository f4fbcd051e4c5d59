"""`Client`: everything that the commands can do to a state folder."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

from pilotage.channel import Channel
from pilotage.core import requests
from pilotage.core.errors import InputError, UnreachableError, WaitTimeoutError
from pilotage.core.ids import MAX_JOB_ID, IdSet, Spans
from pilotage.core.requests import Selector
from pilotage.core.settings import Settings
from pilotage.core.spec import Work
from pilotage.core.states import PRESENT, UNFINISHED, State
from pilotage.core.text import printable
from pilotage.core.units import format_duration, parse_ranges, plural
from pilotage.progress import Progress, StallWatch
from pilotage.records import (
    BatchRecord,
    JobRecord,
    MatcherRecord,
    PilotRecord,
    Status,
    Submission,
    batch_record,
    job_record,
    labelled,
    pilot_record,
)
from pilotage.store.folder import StateFolder

EVERYTHING = Selector()


def selector(
    ids: str | int | Iterable[int] | None = None, batch: int | None = None, states: Iterable[str] = ()
) -> Selector:
    """Jobs by `IDS` (a range or "all"), batch and state, as the commands take them."""
    spans: Spans | None = None
    if isinstance(ids, str):
        if ids.strip().lower() != "all":
            spans = [span for each in parse_ranges(ids) for span in _spans_of(each)]
    elif ids is not None:
        spans = (
            ids.spans()
            if isinstance(ids, IdSet)
            else IdSet.of([ids] if isinstance(ids, int) else ids).spans()
        )
    if spans is not None:
        spans = [(min(max(start, 0), MAX_JOB_ID), min(max(stop, 0), MAX_JOB_ID + 1)) for start, stop in spans]
    if batch is not None and not 0 < batch <= MAX_JOB_ID:
        raise InputError(f"there is no batch {batch}")
    return Selector(spans, batch, frozenset(map(_state, states)) or None)


def _spans_of(ids: range) -> Spans:
    if ids.step == 1:
        return [(ids.start, ids.stop)]
    if len(ids) > 1_000_000:
        raise InputError("a range of IDs with a step may name at most 1,000,000 jobs")
    return [(job, job + 1) for job in ids]


def _state(label: str) -> State:
    for state in PRESENT:
        if state.name == label.upper():
            return state
    names = ", ".join(state.label for state in sorted(PRESENT))
    raise InputError(f"there is no state '{printable(label)}': the states are {names}")


class Client:
    """Reading needs no matcher. A change starts one for the moment if none is running."""

    def __init__(self, dir: str | os.PathLike[str] | None = None, settings: Settings | None = None) -> None:
        if settings is None:
            from pilotage.formats.settings import load_settings

            settings = load_settings({})
        self.settings = settings
        self.folder = StateFolder.locate(dir)
        self.channel = Channel(self.folder, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    @property
    def dir(self) -> Path:
        return self.folder.path

    @property
    def stale(self) -> bool:
        """The last answer came from no live matcher, so Matched and Running may be out of date."""
        return not self.channel.answered_live

    def status(self) -> Status:
        answer = self.channel.status()
        process = answer.matcher
        matcher = MatcherRecord(
            not self.stale, process.host if process else None, process.pid if process else None
        )
        return Status(labelled(answer.counts), matcher, answer.pilots, answer.as_of, answer.trouble)

    def select(self, jobs: Selector = EVERYTHING) -> IdSet:
        found = IdSet()
        while page := self.channel.read(requests.Select(jobs, found.last() + 1 if found else 0), Spans):
            for start, stop in page:
                found.add(start, stop)
        return found

    def pages(self, jobs: Selector) -> Iterator[requests.JobPage]:
        start: int | None = 0
        while start is not None:
            page: requests.JobPage = self.channel.read(requests.ListJobs(jobs, start), requests.JobPage)
            yield page
            start = page.next

    def jobs(self, jobs: Selector = EVERYTHING) -> Iterator[JobRecord]:
        """In ID order, a page at a time. IDs of which none exists are an error."""
        for page in self.pages(jobs):
            for job in page.jobs:
                yield job_record(job, page)

    def job(self, job_id: int) -> JobRecord:
        return next(self.jobs(selector(job_id)))

    def batches(self) -> Iterator[BatchRecord]:
        start = 0
        while page := self.channel.read(requests.ListBatches(start), list[requests.BatchView]):
            yield from map(batch_record, page)
            start = page[-1].batch.id + 1

    def pilots(self) -> Iterator[PilotRecord]:
        skip = 0
        while page := self.channel.read(requests.ListPilots(skip), list[requests.PilotView]):
            yield from map(pilot_record, page)
            skip += len(page)

    def why(self, job_id: int) -> str:
        if not 0 < job_id <= MAX_JOB_ID:
            raise InputError(f"there is no job {job_id}")
        return self.channel.read(requests.Explain(job_id), str)

    def logs(
        self,
        jobs: Selector,
        *,
        stderr: bool = False,
        attempt: int | None = None,
        container: str | None = None,
        follow: bool = False,
    ) -> Iterator[bytes]:
        """Output in ID order, in pieces. `container` names a pod's container or a gang's role."""
        from pilotage.logs import LogReader

        reader = LogReader(self.folder, self.pages, stderr=stderr, attempt=attempt, container=container)
        return reader.follow(jobs, lambda: self.stale) if follow else reader.read(jobs)

    def stderr_tail(self, job_id: int, size: int = 2000) -> bytes:
        """The end of the last attempt's stderr, however much there is before it."""
        from pilotage.logs import LogReader

        return LogReader(self.folder, self.pages, stderr=True).tail(selector(job_id), size)

    def summary(self, ids: IdSet, batch: int | None = None) -> requests.SummaryAnswer:
        """Unsuccessful jobs grouped by cause, and what `batch` used."""
        return self.channel.read(requests.Summarize(ids.spans(), batch), requests.SummaryAnswer)

    def submit_work(
        self,
        work: Work,
        *,
        resume: bool = False,
        fresh: bool = False,
        limit: int | None = None,
        environ: Mapping[bytes, bytes] | None = None,
    ) -> Submission:
        """Queue all of `work` or none.

        `fresh` is a resume that keeps nothing and replaces what is unfinished.
        """
        from pilotage.submission import submit

        with self.channel.session(create=True):
            return submit(
                self.channel, work, os.environb if environ is None else environ, resume, fresh, limit
            )

    def wait(
        self,
        jobs: Selector = EVERYTHING,
        timeout: float | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> Progress:
        """Block until the jobs selected now are final. Needs a live matcher while any is not."""
        ids = self.select(jobs)
        began, stall = time.monotonic(), StallWatch(self)
        while True:
            left = 0.5 if timeout is None else min(max(began + timeout - time.monotonic(), 0), 0.5)
            answer = self._watch(
                requests.Watch(ids.spans(), left), None if timeout is None else began + timeout
            )
            progress = Progress(labelled(answer.counts), time.monotonic() - began)
            if on_progress:
                on_progress(progress)
            if not progress.unfinished:
                return progress
            if timeout is not None and progress.seconds >= timeout:
                raise WaitTimeoutError(
                    f"{plural(progress.unfinished, 'job')} still unfinished after {format_duration(timeout)}"
                )
            if on_notice and (notice := stall.check(progress, ids)):
                on_notice(notice)

    def _watch(self, watch: requests.Watch, deadline: float | None) -> requests.WatchAnswer:
        def gives_up(silence: float) -> bool:
            if deadline is not None and time.monotonic() > deadline and silence > 1:
                raise WaitTimeoutError(
                    f"the time to wait has passed, and {self.channel.describe_silence(silence)}"
                )
            # A matcher that still holds the folder may only be suspended.
            patient = silence <= self.settings.matcher_timeout and self.channel.may_have_matcher()
            return silence > self.settings.request_timeout and not patient

        had_matcher = self.channel.answered_live
        with self.channel.patience(gives_up):
            answer = self.channel.read(watch, requests.WatchAnswer)
            if not self.stale or not any(answer.counts.get(state) for state in UNFINISHED):
                return answer
            if not had_matcher:
                raise UnreachableError(
                    f"no matcher is running on {self.folder}, so these jobs cannot finish: "
                    "start one with `pilotage matcher start --detach`, or use `pilotage run`"
                )
            return self.channel.call(watch, requests.WatchAnswer)  # It may be restarting.

    def cancel(self, jobs: Selector) -> int:
        """Kill the unfinished ones. Returns how many."""
        with self.channel.session():
            return self.channel.call(requests.Cancel(jobs), int)

    def retry(
        self, jobs: Selector, *, cpus: int | None = None, mem: int | None = None, time: float | None = None
    ) -> int:
        """Queue the unsuccessful ones again, with what they made Skipped. `cpus` is in thousandths."""
        with self.channel.session():
            return self.channel.call(requests.Retry(jobs, cpus, mem, time), int)

    def forget(self, batch: int) -> int:
        """Drop a finished batch and its output, but for jobs that a later batch resumed. Returns how many."""
        dropped, gone = 0, False
        selector(batch=batch)
        with self.channel.session():
            while not gone:
                step, gone = self.channel.call(requests.Forget(batch), tuple[int, bool])
                dropped += step
        return dropped

    def drain(self, name: str) -> int:
        """Let the pilots of that name or ID finish their jobs and leave. Returns how many."""
        self.channel.require_matcher()
        return self.channel.call(requests.Drain(printable(name)), int)
