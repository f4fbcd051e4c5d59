"""A PoolCE with a thread to poll it, for a caller that sleeps for minutes at a time."""

import select
import threading
import time
from collections.abc import Callable

from pilotage.ce.job import Job, Key
from pilotage.ce.pool import PoolCE
from pilotage.core.model.states import Outcome
from pilotage.core.results import Result

_LONGEST_WAIT = 0.2


class PolledPool:
    """A pool whose results reach `on_result` without the caller's help."""

    def __init__(self, cpus: int, lock: threading.RLock, on_result: Callable[[Key, Result], None]) -> None:
        """`on_result` is called with `lock` held."""
        self._pool = PoolCE(cpus, name="DIRAC")
        self._lock, self._on_result = lock, on_result
        self._closing = False
        self._thread = threading.Thread(target=self._poll, name="pilotage pool", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        with self._lock:
            self._pool.submit(job)

    def cancel(self, key: Key, reason: str) -> None:
        with self._lock:
            self._pool.end(key, Outcome.CANCELLED, reason)

    def finish(self) -> None:
        """Wait until every job has had its result, and no worker is left."""
        self._closing = True
        self._thread.join()
        while not self._pool.wait(_LONGEST_WAIT):
            self._collect()
        self._collect()
        self._pool.shutdown()

    def _poll(self) -> None:
        news = select.poll()
        news.register(self._pool.fileno(), select.POLLIN)
        while not self._closing:
            with self._lock:
                self._collect()
                due = self._pool.next_deadline()
            wait = _LONGEST_WAIT if due is None else min(due - time.monotonic(), _LONGEST_WAIT)
            news.poll(max(wait * 1000, 1))

    def _collect(self) -> None:
        with self._lock:
            self._pool.poll()
            self._pool.take_started()
            for key in list(self._pool.task_results):
                self._on_result(key, self._pool.task_results.pop(key))
