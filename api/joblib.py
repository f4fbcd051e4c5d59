"""The backend "pilotage" for joblib, and so for scikit-learn. Importing this module registers it."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from pilotage import Executor, InputError

Task = Callable[[], object]
OnEnd = Callable[[Future[Any]], object]


class _ReusedExecutor:
    """The executor of the latest settings. It stays for the next block, as joblib's own workers do."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._executor: Executor | None = None
        self._made_for: object = None

    def get(self, settings: dict[str, Any]) -> Executor:
        with self._lock:
            if self._executor is None or self._made_for != (os.getpid(), settings):
                self._executor = None  # It closes once it has finished its calls.
                self._executor, self._made_for = Executor(**settings), (os.getpid(), settings)
            return self._executor

    def drop(self) -> None:
        """The next `get` makes a new executor."""
        self._made_for = None


_reused = _ReusedExecutor()


class JoblibBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's tasks on `executor`, or else on one that is made from `settings`."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, executor: Executor | None = None, nesting_level: int | None = None, **settings: Any):
        super().__init__(nesting_level=nesting_level)
        if executor is not None and settings:
            raise InputError(f"{next(iter(settings))} is for a new executor, and executor= gives one already")
        self._given, self._settings = executor, settings
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Task, OnEnd]] = deque()
        self._running: dict[OnEnd, Future[Any] | None] = {}
        """Each task's future by its callback, or None while the task is being submitted."""
        self._limit: int | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise InputError("n_jobs: with 0, no task could run")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # With 1, joblib would run the tasks in this process.
        return max(self._find_executor()._max_workers + 1 + (n_jobs or -1), 2)

    def configure(self, n_jobs: int | None = -1, parallel: object = None, **_: object) -> int:
        self.parallel, count = parallel, self.effective_n_jobs(n_jobs)
        self._limit = None if n_jobs in (None, -1) else count
        if count > 1:
            self._executor = self._find_executor()
        return count

    def submit(self, func: Task, callback: OnEnd) -> None:
        """joblib hands over twice `n_jobs` tasks, and leaves it to the backend to hold some back."""
        self._waiting.append((func, callback))
        self._start_next()

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        if isinstance(out.exception(), BrokenExecutor):
            _reused.drop()
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with self._lock:
            self._waiting.clear()
            running, self._running = self._running, {}
        for future in filter(None, reversed(running.values())):
            self._kill(future)

    def terminate(self) -> None:
        self.reset_batch_stats()

    def _find_executor(self) -> Executor:
        return self._given or _reused.get(self._settings)

    def _start_next(self) -> None:
        with self._lock:
            if not self._waiting or len(self._running) == self._limit:
                return
            task, on_end = self._waiting.popleft()
            self._running[on_end] = None
        try:
            future = self._executor.submit(task)
        except Exception as error:  # Raised in a callback, it would leave joblib waiting for ever.
            future = Future()
            future.set_exception(error)
        with self._lock:
            if is_wanted := on_end in self._running:
                self._running[on_end] = future
        if not is_wanted:
            self._kill(future)
        future.add_done_callback(partial(self._end, on_end))

    def _kill(self, future: Future[Any]) -> None:
        if not future.done():  # The future of a refused task is not the executor's, but it is always done.
            self._executor.kill(future)

    def _end(self, on_end: OnEnd, future: Future[Any]) -> None:
        with self._lock:
            if self._running.pop(on_end, None) is None:
                return
        on_end(future)
        if not future.cancelled() and future.exception() is None:
            self._start_next()


register_parallel_backend("pilotage", JoblibBackend)
