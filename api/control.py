"""What can be done with jobs that are already queued. The handles of jobs need no more than this."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Unpack

from pilotage.connection.paging import pieces
from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet
from pilotage.core.protocol import requests
from pilotage.core.protocol.requests import Selector
from pilotage.hooks import await_hooks
from pilotage.inputs.options.values import as_amount, as_duration, as_size, as_timeout, parsed
from pilotage.progress import Duration, JobWaiter, Progress
from pilotage.reader import Reader
from pilotage.records import HookRecord, JobRecord
from pilotage.selection import JobFilters, Jobs, selector

_SPANS_IN_A_CHANGE = 10_000


class JobControl(Reader):
    """The part of `Client` that waits for jobs, reads their output and changes them."""

    def wait(
        self,
        jobs: Jobs = None,
        timeout: Duration | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> Progress:
        """Block until the jobs selected now are final. Needs a live matcher while any is not."""
        with self.channel.patience.through_outages(on_notice):
            return JobWaiter(self, jobs, timeout).wait(on_progress, on_notice)

    def as_completed(self, jobs: Jobs = None, timeout: Duration | None = None) -> Iterator[JobRecord]:
        """The record of each job selected now, as it becomes final. `timeout` is for all together."""
        return JobWaiter(self, jobs, timeout).endings()

    def wait_for_hooks(
        self,
        jobs: Jobs = None,
        timeout: Duration | None = None,
        on_notice: Callable[[str], None] | None = None,
    ) -> list[HookRecord]:
        """The `--on-end` of each batch of these jobs, once those that are due have run or time is up."""
        ids = jobs if isinstance(jobs, IdSet) else self.select(jobs)
        return await_hooks(self.channel, ids, parsed("timeout", as_duration, timeout), on_notice)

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

    def results(
        self,
        jobs: Jobs = None,
        *,
        on_notice: Callable[[str], None] = warnings.warn,
        **filters: Unpack[JobFilters],
    ) -> Iterator[dict[str, Any]]:
        """A row for each job, in ID order: its parameters, state, time, memory and last line of output."""
        from pilotage.output.results import result_rows

        return result_rows(self, self.choose(jobs, **filters), on_notice)

    def stderr_tail(self, job_id: int, size: int = 2000) -> bytes:
        """The end of the last attempt's stderr, however much there is before it."""
        from pilotage.output.logs import LogReader

        return LogReader(self, stderr=True).tail(selector(job_id), size)

    def cancel(self, jobs: Jobs) -> int:
        """Kill the unfinished ones. Returns how many."""
        # The last go first, so that none of them starts, or is Skipped, because an earlier one has ended.
        return self._change(jobs, requests.Cancel, last_first=True)

    def hold(self, jobs: Jobs) -> int:
        """Keep the unfinished ones from starting. One that runs goes on. Returns how many are newly held."""
        return self._change(jobs, requests.Hold)

    def release(self, jobs: Jobs) -> int:
        """Undo `hold`. Returns how many were held."""
        return self._change(jobs, requests.Release)

    def retry(
        self,
        jobs: Jobs,
        *,
        cpus: float | str | None = None,
        mem: int | str | None = None,
        time: Duration | None = None,
    ) -> int:
        """Queue the unsuccessful ones again, with the jobs that come after them. Returns how many."""
        needs = parsed("cpus", as_amount, cpus), parsed("mem", as_size, mem), parsed("time", as_timeout, time)
        return self._change(jobs, lambda piece: requests.Retry(piece, *needs))

    def _change(
        self, jobs: Jobs, request_for: Callable[[Selector], requests.JobChange], last_first: bool = False
    ) -> int:
        """Widely scattered jobs are changed in several requests. Returns how many were changed."""
        chosen, channel = _named(jobs), self.channel
        with channel.session():
            in_order = pieces(channel, chosen, _SPANS_IN_A_CHANGE)[:: -1 if last_first else 1]
            return sum(channel.call(request_for(piece), int) for piece in in_order)


def _named(jobs: Jobs) -> Selector:
    if jobs is None:  # More likely a slip than a wish to change everything.
        raise InputError('say which jobs: IDs, handles or "all"')
    return selector(jobs)
