"""Hears from the matcher when the pilots, or the states of the runner jobs, have changed."""

import threading
from collections.abc import Callable

from pilotage.client import Client
from pilotage.core.errors import PilotageError
from pilotage.core.model.ids import Spans
from pilotage.core.protocol.requests import Revision, WatchRevision

_WAIT_SECONDS, _RETRY_SECONDS = 5.0, 0.25


class MatcherWatch:
    """Keeps a `WatchRevision` request open at the matcher, and calls `wake` after each answer."""

    def __init__(self, client: Client, wake: Callable[[], None]) -> None:
        self._client, self._wake = client, wake
        self._jobs: Spans = []
        self._has_jobs, self._closed = threading.Event(), threading.Event()
        self.pilots_version = self.jobs_version = 0
        """Each grows whenever the pilots, or the watched jobs, may have changed."""

    def set_jobs(self, jobs: Spans) -> None:
        if jobs != self._jobs:
            self._jobs = jobs
            self.jobs_version += 1
            self._has_jobs.set()

    def listen(self) -> None:
        seen = None
        self._has_jobs.wait()
        while not self._closed.is_set():
            try:
                now = self._next(seen)
            except PilotageError:  # `RunnerJobs` then asks the matcher too, and handles the error.
                now = None
            self.pilots_version += now is None or seen is None or now.pilots != seen.pilots
            # A job can leave a state and return between two answers, so every answer counts.
            self.jobs_version += 1
            self._wake()
            if (seen := now) is None:
                self._closed.wait(_RETRY_SECONDS)
        self._client.channel.close()

    def close(self) -> None:
        self._closed.set()
        self._has_jobs.set()

    def _next(self, seen: Revision | None) -> Revision | None:
        jobs, channel = self._jobs, self._client.channel
        try:
            with channel.patience.until(
                lambda silence: silence > _WAIT_SECONDS or self._closed.is_set() or jobs is not self._jobs
            ):
                channel.require_matcher()
                return channel.call(WatchRevision(jobs, seen, _WAIT_SECONDS), Revision)
        except PilotageError:
            if jobs is self._jobs:
                raise
        return seen
