"""The fork server: a bare interpreter that forks the workers, and cleans up after one that dies.

It adopts orphans, so a dead worker's job becomes its children. Every child that it did not fork is such a
stray, and is killed. Folders are removed by short-lived children, so that forking never waits for a disk.
"""

from __future__ import annotations

import gc
import mmap
import os
import pickle
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

from msgspec.msgpack import Decoder

from pilotage.ce.errors import describe_error
from pilotage.ce.event_loop import EventLoop
from pilotage.ce.messages import CleanUpAfter, Dismiss, Fork, Gone, Setup, ToForkServer, encode
from pilotage.ce.output.capture import ConsoleSink
from pilotage.ce.processes import cgroups, linux, tree
from pilotage.ce.scratch import folders as scratch
from pilotage.ce.standard import StandardCE
from pilotage.ce.verdict import exit_of
from pilotage.ce.worker.main import IDLE, Worker
from pilotage.core.process.titles import set_title

CONTROL_DESCRIPTOR = 0
_LARGEST_REQUEST = 256 * 1024
_KILL_INTERVAL = 0.01
_LONGEST_STOP = 0.25

_decode_request = Decoder[ToForkServer](ToForkServer).decode


class ForkServer:
    """Forks a worker for each request of the pool, and reports each one's end."""

    def __init__(self, control: socket.socket, setup: Setup) -> None:
        self._control = control
        self._setup = setup
        sink, inner, self._spool = pickle.loads(setup.plugins)
        self._sink = ConsoleSink() if sink is None else sink
        self._inner = StandardCE() if inner is None else inner
        self._loop = EventLoop()
        self._signals = linux.open_signals([signal.SIGCHLD])
        self._workers: dict[int, tuple[str, memoryview[float]]] = {}
        self._cleaners: dict[int, Gone | None] = {}
        self._dead: list[Gone] = []
        """Workers whose jobs may still have processes."""
        self._has_pool = True
        self._is_dismissed = False

    def serve(self) -> None:
        self._loop.watch(self._control.fileno(), self._take_request)
        self._loop.watch(self._signals, self._reap)
        self._start_cleaner(lambda: scratch.sweep_abandoned(self._setup.scratch), None)
        while self._has_pool or self._workers or self._dead:
            self._loop.turn()
        if self._spool is not None and not self._is_dismissed:
            self._start_cleaner(self._announce_death, None)
        while self._cleaners:
            self._loop.turn()

    def _announce_death(self) -> None:
        with suppress(OSError):
            self._spool.announce_death()

    def _take_request(self) -> None:
        try:
            body, descriptors, _, _ = socket.recv_fds(self._control, 1024, 1)
        except ConnectionError:
            body = b""
        if not body:
            self._lose_pool()
            return
        request = _decode_request(body)
        if isinstance(request, Fork):
            self._start_worker(request.worker, descriptors[0])
        elif isinstance(request, CleanUpAfter):
            self._clean_up(Gone(request.worker, "killed"), strays_escaped=True)
        elif isinstance(request, Dismiss):
            self._is_dismissed = True

    def _start_worker(self, name: str, link: int) -> None:
        try:
            os.set_inheritable(link, False)
            progress = memoryview(mmap.mmap(-1, 8)).cast("d")
            worker = partial(Worker, name, link, self._setup, self._sink, self._inner, self._spool, progress)
            self._workers[self._fork(lambda: worker().serve())] = name, progress
        except OSError as error:
            self._tell(Gone(name, describe_error(error), had_job=False))
        finally:
            os.close(link)

    def _start_cleaner(self, task: Callable[[], object], report: Gone | None) -> None:
        def work() -> None:
            set_title(f"cleaner {self._setup.name}".rstrip())
            task()

        try:
            self._cleaners[self._fork(work)] = report
        except OSError:
            task()
            self._tell(report)

    def _fork(self, work: Callable[[], None]) -> int:
        if pid := os.fork():
            return pid
        try:
            self._control.close()
            os.close(self._signals)
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)

    def _reap(self) -> None:
        linux.read_signals(self._signals)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                if os.WIFSTOPPED(ended[1]):
                    self._loop.call_later(_LONGEST_STOP, partial(self._continue, ended[0]))
                else:
                    self._note_exit(*ended)
        if not self._dead:
            return
        if strays := [pid for pid in tree.own_children() if pid not in self._workers | self._cleaners]:
            tree.kill_trees(strays)
            self._loop.call_later(_KILL_INTERVAL, self._reap)
            return
        while self._dead:
            self._clean_up(self._dead.pop(), strays_escaped=False)

    def _continue(self, pid: int) -> None:
        """A stopped worker keeps no deadline, while its payload runs on. A suspension stops us too."""
        if pid in self._workers:
            os.kill(pid, signal.SIGCONT)

    def _note_exit(self, pid: int, status: int) -> None:
        if pid in self._cleaners:
            self._tell(self._cleaners.pop(pid))
        elif pid in self._workers:
            name, (progress,) = self._workers.pop(pid)
            if status or progress != IDLE:
                cause = exit_of(status).describe()
                self._dead.append(Gone(name, cause, progress != IDLE, progress if progress > 0 else None))
            elif self._has_pool:
                self._tell(Gone(name, "dismissed", had_job=False))

    def _clean_up(self, gone: Gone, strays_escaped: bool) -> None:
        setup = self._setup

        def remove() -> None:
            if setup.cgroup:
                cgroups.JobCgroup(setup.cgroup, gone.worker).remove()
            scratch.remove_worker_folder(scratch.worker_folder(setup.scratch, gone.worker), strays_escaped)

        self._start_cleaner(remove, gone)

    def _tell(self, gone: Gone | None) -> None:
        if gone is not None:
            with suppress(ConnectionError):
                self._control.send(encode(gone))

    def _lose_pool(self) -> None:
        self._has_pool = False
        self._loop.unwatch(self._control.fileno())
        self._loop.call_later(max(self._setup.grace, 1), self._stop_sweeping)
        self._loop.call_later(
            self._setup.grace + self._setup.patience, lambda: tree.send(self._workers, signal.SIGKILL)
        )

    def _stop_sweeping(self) -> None:
        """What other pilots abandoned can wait for the next one."""
        tree.send([pid for pid, report in self._cleaners.items() if report is None], signal.SIGKILL)


def _detach() -> socket.socket:
    """Drop all that the caller let us inherit, so that no payload does."""
    os.setsid()  # Ctrl-C is for the caller alone.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with suppress(OSError):
                os.close(descriptor)
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:  # The caller had no stdout or no stderr.
        os.set_inheritable(null, True)
    control = socket.socket(fileno=os.dup(CONTROL_DESCRIPTOR))
    os.dup2(null, CONTROL_DESCRIPTOR)
    os.close(null)
    # All signals have been blocked since the spawn. An ignored one would stay ignored in a payload.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    return control


def main() -> None:
    control = _detach()
    setup = _decode_request(control.recv(_LARGEST_REQUEST))
    assert isinstance(setup, Setup)
    set_title(f"fork-server {setup.name}".rstrip())
    sys.path += [entry for entry in map(os.fsdecode, setup.import_path) if entry not in sys.path]
    os.chdir("/")
    fork_server = ForkServer(control, setup)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(setup.open_files, hard_limit), hard_limit))
    linux.adopt_orphans()
    gc.freeze()  # So that the workers' collectors leave the shared pages alone.
    with cgroups.divided(setup.cgroup) if setup.cgroup else nullcontext():
        fork_server.serve()
    os._exit(0)


if __name__ == "__main__":
    main()
