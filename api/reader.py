"""The half of `Client` that only looks and waits."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pilotage.connection.channel import Channel
from pilotage.core.errors import InputError
from pilotage.core.model.ids import MAX_JOB_ID, IdSet, Spans
from pilotage.core.model.settings import Settings
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import Selector
from pilotage.progress import Progress, Waiter
from pilotage.records import (
    BatchRecord,
    JobRecord,
    MatcherRecord,
    PilotRecord,
    Status,
    batch_record,
    job_record,
    labelled,
    pilot_record,
)
from pilotage.selection import Jobs, selector
from pilotage.store.folder import StateFolder

if TYPE_CHECKING:
    from pilotage.handles import Duration


class _OwnChannel(Channel):
    """Closes when its thread ends."""

    def __del__(self) -> None:
        self.close()


class Reader:
    def __init__(self, dir: str | os.PathLike[str] | None = None, settings: Settings | None = None) -> None:
        self._given_settings = settings
        if settings is None:
            from pilotage.inputs.settings import load_settings

            settings = load_settings({})
        self.settings = settings
        self.folder = StateFolder.locate(dir)
        self.knew_matcher = False
        """If so, one that is absent may be restarting, and is waited for."""
        self._threads = threading.local()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Other threads' connections close once they are out of use."""
        self.channel.close()
        self._threads = threading.local()

    @property
    def channel(self) -> Channel:
        """The calling thread's own, so that one that waits holds up no other."""
        channels: dict[int, Channel] = vars(self._threads).setdefault("by_process", {})
        if (process := os.getpid()) not in channels:
            channels[process] = _OwnChannel(self.folder, self.settings)
        return channels[process]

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

    def select(
        self, jobs: Jobs = None, *, batch: int | None = None, state: str | Iterable[str] = ()
    ) -> IdSet:
        """The IDs of the jobs that meet every condition given."""
        found, chosen = IdSet(), selector(jobs, batch, state)
        while page := self.channel.read(requests.Select(chosen, found.last() + 1 if found else 0), Spans):
            for start, stop in page:
                found.add(start, stop)
        return found

    def pages(self, jobs: Selector) -> Iterator[requests.JobPage]:
        start: int | None = 0
        while start is not None:
            page: requests.JobPage = self.channel.read(requests.ListJobs(jobs, start), requests.JobPage)
            yield page
            start = page.next

    def jobs(
        self, jobs: Jobs = None, *, batch: int | None = None, state: str | Iterable[str] = ()
    ) -> Iterator[JobRecord]:
        """In ID order, a page at a time. IDs of which none exists are an error."""
        for page in self.pages(selector(jobs, batch, state)):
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
        jobs: Jobs,
        *,
        stderr: bool = False,
        attempt: int | None = None,
        container: str | None = None,
        follow: bool = False,
        on_notice: Callable[[str], None] | None = None,
    ) -> Iterator[bytes]:
        """Output in ID order, in pieces. `container` names a pod's container or a gang's role."""
        from pilotage.output.logs import LogReader

        reader = LogReader(self, stderr=stderr, attempt=attempt, container=container, on_notice=on_notice)
        chosen = selector(jobs)
        return reader.follow(chosen) if follow else reader.read(chosen)

    def stderr_tail(self, job_id: int, size: int = 2000) -> bytes:
        """The end of the last attempt's stderr, however much there is before it."""
        from pilotage.output.logs import LogReader

        return LogReader(self, stderr=True).tail(selector(job_id), size)

    def summary(self, ids: IdSet, batch: int | None = None) -> requests.SummaryAnswer:
        """Unsuccessful jobs grouped by cause, and what `batch` used."""
        return self.channel.read(requests.Summarize(ids.spans(), batch), requests.SummaryAnswer)

    def wait(
        self,
        jobs: Jobs = None,
        timeout: "Duration | None" = None,
        on_progress: Callable[[Progress], None] | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> Progress:
        """Block until the jobs selected now are final. Needs a live matcher while any is not."""
        waiter = Waiter(self, timeout)
        with self.channel.through_outages(on_notice):
            return waiter.wait(waiter.select(jobs), on_progress, on_notice)

    def as_completed(self, jobs: Jobs = None, timeout: "Duration | None" = None) -> Iterator[JobRecord]:
        """The record of each job selected now, as it becomes final. `timeout` is for all together."""
        waiter = Waiter(self, timeout)
        return waiter.endings(waiter.select(jobs))
