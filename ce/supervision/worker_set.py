"""The pool's workers: made on demand, reused, and accounted for when they or their fork server die."""

import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic

from pilotage.ce.messages import CleanUpAfter, Fork, FromWorker, Gone, Setup
from pilotage.ce.supervision.links import NEVER, ForkServerLink, WorkerLink

_FORK_SERVER_ENDED = "the template process ended"
# A used worker holds about 2.5 MB of its own, and a new one takes a few milliseconds.
_KEPT_IDLE, _IDLE_SECONDS = 16, 3.0


class WorkerSet:
    """Keeps the fork server and its workers, and passes on their reports and their deaths."""

    def __init__(
        self,
        setup: Setup,
        shares_stdout: bool,
        on_report: Callable[[WorkerLink, FromWorker], None],
        on_gone: Callable[[WorkerLink, Gone], None],
    ) -> None:
        self.epoll = select.epoll()
        self.next_retirement = NEVER
        self._setup = setup
        self._shares_stdout = shares_stdout
        self._on_report = on_report
        self._on_gone = on_gone
        self._token = os.urandom(6).hex()
        self._numbers = count(1)
        self._fork_server: ForkServerLink | None = None
        self._by_name: dict[str, WorkerLink] = {}
        self._by_descriptor: dict[int, WorkerLink] = {}
        self._idle: list[WorkerLink] = []
        with suppress(OSError):  # The first job tries again, and reports it.
            self._live_fork_server()

    def acquire(self, cpu_set: tuple[int, ...]) -> WorkerLink:
        """An idle worker, if possible one that is on those CPUs already, or a new one. May raise OSError."""
        for worker in reversed(self._idle):
            if worker.cpu_set == cpu_set:
                self._idle.remove(worker)
                return worker
        worker = self._idle.pop(0) if self._idle else self._fork()
        worker.cpu_set = cpu_set
        return worker

    def release(self, worker: WorkerLink) -> None:
        worker.has_worked = True
        if worker.outlived_fork_server:  # Nobody would adopt its next job if it died.
            self._dismiss(worker)
        elif not worker.overdue:
            worker.idle_since = monotonic()
            self._idle.append(worker)
            if len(self._idle) > _KEPT_IDLE:
                self.next_retirement = self._idle[0].idle_since + _IDLE_SECONDS

    def workers(self) -> list[WorkerLink]:
        return [worker for worker in self._by_descriptor.values() if not worker.dismissed]

    def retire_idle(self) -> None:
        while len(self._idle) > _KEPT_IDLE:
            self.next_retirement = self._idle[0].idle_since + _IDLE_SECONDS
            if self.next_retirement > monotonic():
                return
            if self._idle[0].unsaved:
                self.release(self._idle.pop(0))
            else:
                self._dismiss(self._idle[0])
        self.next_retirement = NEVER

    def abandon(self, worker: WorkerLink, cause: str) -> None:
        """Stop waiting for a worker that does not come up, or cannot be cleaned up after."""
        self._dismiss(worker)
        self._forget(Gone(worker.name, cause, had_job=worker.pid is not None))

    def drop_fork_server(self) -> None:
        """The fork server has died or is stuck. Another is started when one is needed."""
        fork_server, self._fork_server = self._fork_server, None
        if fork_server is None:
            return
        fork_server.close()
        for worker in [worker for worker in self._by_name.values() if worker.fork_server is fork_server]:
            was_being_cleaned_up = worker.outlived_fork_server
            worker.fork_server, worker.outlived_fork_server = None, True
            if was_being_cleaned_up:  # Fork servers keep dying, and the next pool's sweep will do it.
                self._forget(Gone(worker.name, _FORK_SERVER_ENDED))
            elif not worker.is_connected:
                self._clean_up_after(worker)
            elif worker.job is None:
                self._dismiss(worker)

    def poll(self, timeout: float) -> None:
        for descriptor, events in self.epoll.poll(timeout):
            if worker := self._by_descriptor.get(descriptor):
                self._serve_worker(worker, events)
            elif self._fork_server and descriptor == self._fork_server.socket.fileno():
                self._serve_fork_server(self._fork_server)

    def close(self, timeout: float) -> None:
        """Wait until the workers, which must be idle, and the fork server have cleaned up and left."""
        for worker in list(self._by_descriptor.values()):
            self._dismiss(worker)
        self._poll_while(lambda: bool(self._by_descriptor), timeout)
        for worker in list(self._by_name.values()):
            worker.kill()
            self._disconnect(worker)
        if self._fork_server:
            self._fork_server.dismiss()
        self._poll_while(lambda: self._fork_server is not None, timeout)
        if self._fork_server:
            self._fork_server.close()
        self.epoll.close()

    def _poll_while(self, condition: Callable[[], bool], timeout: float) -> None:
        give_up_at = monotonic() + timeout
        while condition() and (left := give_up_at - monotonic()) > 0:
            self.poll(left)

    def _live_fork_server(self) -> ForkServerLink:
        if self._fork_server is None:
            self._fork_server = ForkServerLink(self._setup, self.epoll, self._shares_stdout)
        return self._fork_server

    def _fork(self) -> WorkerLink:
        fork_server = self._live_fork_server()
        ours, theirs = socket.socketpair()
        worker = WorkerLink(f"{self._token}-{next(self._numbers)}", fork_server, ours, self.epoll)
        self._by_name[worker.name] = self._by_descriptor[ours.fileno()] = worker
        fork_server.send(Fork(worker.name), theirs)
        return worker

    def _dismiss(self, worker: WorkerLink) -> None:
        if worker in self._idle:
            self._idle.remove(worker)
        worker.dismiss()

    def _disconnect(self, worker: WorkerLink) -> None:
        if worker.is_connected:
            del self._by_descriptor[worker.socket.fileno()]
            worker.close()
        if worker in self._idle:
            self._idle.remove(worker)

    def _serve_worker(self, worker: WorkerLink, events: int) -> bool:
        """Returns whether there was anything to read."""
        if events & select.EPOLLOUT:
            worker.flush()
        reports = worker.receive()
        if reports is None:
            self._disconnect(worker)
            if worker.fork_server is None:
                self._clean_up_after(worker)
        for report in reports or ():
            self._on_report(worker, report)
        return bool(reports)

    def _serve_fork_server(self, fork_server: ForkServerLink) -> None:
        fork_server.flush()
        reports = fork_server.receive()
        if reports is None:
            self.drop_fork_server()
        for gone in reports or ():
            self._forget(gone)

    def _forget(self, gone: Gone) -> None:
        if worker := self._by_name.pop(gone.worker, None):
            while worker.is_connected and self._serve_worker(worker, 0):
                pass  # It may have sent its result just before it died.
            self._disconnect(worker)
            self._on_gone(worker, gone)

    def _clean_up_after(self, worker: WorkerLink) -> None:
        if worker.pid is None or (worker.dismissed and worker.job is None):
            self._forget(Gone(worker.name, _FORK_SERVER_ENDED, had_job=False))
            return
        try:
            worker.fork_server = self._live_fork_server()
        except OSError:
            self._forget(Gone(worker.name, _FORK_SERVER_ENDED))
        else:
            worker.fork_server.send(CleanUpAfter(worker.name))
