"""Hears from the matcher when the pilots, or the states of the runner jobs, have changed."""

import threading
from collections.abc import Callable

from pilotage.client import Client
from pilotage.core.errors import PilotageError
from pilotage.core.model.ids import Spans
from pilotage.core.protocol.requests import Revision, WatchRevision

_WAIT_SECONDS, _RETRY_SECONDS = 5.0, 0.25


class MatcherNews:
    """Keeps one question open at the matcher, on a thread of its own. `wake` is called on any news."""

    def __init__(self, client: Client, wake: Callable[[], None]) -> None:
        self._client, self._wake = client, wake
        self._jobs: Spans = []
        self._has_jobs, self._closed = threading.Event(), threading.Event()
        self.of_pilots = self.of_jobs = 0
        """Each grows when those may have changed."""

    def watch(self, jobs: Spans) -> None:
        if jobs != self._jobs:
            self._jobs = jobs
            self.of_jobs += 1
            self._has_jobs.set()

    def listen(self) -> None:
        seen = None
        self._has_jobs.wait()
        while not self._closed.is_set():
            try:
                now = self._next(seen)
            except PilotageError:  # Whoever then reads the jobs meets the trouble, and judges it.
                now = None
            self.of_pilots += now is None or seen is None or now.pilots != seen.pilots
            self.of_jobs += 1  # Also with no change, since a job can leave a state and return unseen.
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
