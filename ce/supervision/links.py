"""The pool's ends of its sockets. Nothing here ever blocks."""

import os
import select
import signal
import socket
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from msgspec.msgpack import Decoder

from pilotage.ce import messages
from pilotage.ce.job import Job, Key
from pilotage.ce.messages import Dismiss, End, FromWorker, Gone, Setup, ToForkServer, ToWorker, encode
from pilotage.core.process.interpreter import python_module
from pilotage.core.results import ContainerStatus

NEVER = float("inf")
_READ, _READ_OR_WRITE = select.EPOLLIN, select.EPOLLIN | select.EPOLLOUT
_ROOM_FOR_A_TITLE = " " * 80

_decode_report = Decoder[FromWorker](FromWorker).decode
_decode_gone = Decoder(Gone).decode


class ForkServerLink:
    """Starts the fork server, and holds the pool's socket to it."""

    def __init__(self, setup: Setup, epoll: select.epoll, shares_stdout: bool) -> None:
        self._epoll = epoll
        self._outbox: deque[tuple[bytes, socket.socket | None]] = deque()
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            try:
                self.socket.setblocking(False)
                self.socket.send(encode(setup))
                self.pid = _spawn_fork_server(theirs.fileno(), shares_stdout)
            except OSError:
                self.socket.close()
                raise
        epoll.register(self.socket, _READ)

    def send(self, request: ToForkServer, attachment: socket.socket | None = None) -> None:
        self._outbox.append((encode(request), attachment))
        self.flush()

    def flush(self) -> None:
        # If the fork server is dead, the next read tells.
        with suppress(BlockingIOError, ConnectionError):
            while self._outbox:
                body, attachment = self._outbox[0]
                socket.send_fds(self.socket, [body], [attachment.fileno()] if attachment else [])
                self._outbox.popleft()
                if attachment:
                    attachment.close()
        self._epoll.modify(self.socket, _READ_OR_WRITE if self._outbox else _READ)

    def receive(self) -> list[Gone] | None:
        """Returns None once the fork server has ended."""
        try:
            body = self.socket.recv(4096)
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        return [_decode_gone(body)] if body else None

    def dismiss(self) -> None:
        self.send(Dismiss())
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._epoll.unregister(self.socket)
        self.socket.close()
        for _, attachment in self._outbox:
            if attachment:
                attachment.close()
        with suppress(ChildProcessError):  # The caller may reap all its children itself.
            if not os.waitpid(self.pid, os.WNOHANG)[0]:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


def _spawn_fork_server(control: int, shares_stdout: bool) -> int:
    silence = [] if shares_stdout else [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    return os.posix_spawn(
        sys.executable,
        [*python_module("pilotage.ce.worker.fork_server"), _ROOM_FOR_A_TITLE],
        os.environb,
        file_actions=[(os.POSIX_SPAWN_DUP2, control, 0), *silence],
        setsigmask=signal.valid_signals(),
    )


class WorkerLink:
    """A worker, and what the pool knows of its job."""

    def __init__(
        self, name: str, fork_server: ForkServerLink, ours: socket.socket, epoll: select.epoll
    ) -> None:
        self.name = name
        self.fork_server: ForkServerLink | None = fork_server
        """The fork server that will report its death, if there is one."""
        self.outlived_fork_server = False
        self.dismissed = False
        self.socket = ours
        self.is_connected = True
        self.pid: int | None = None
        self.base_env: Mapping[bytes, bytes] | None = None
        self.cpu_set: tuple[int, ...] = ()
        self.job: Job | None = None
        self.line: deque[Job] = deque()
        """The jobs that were sent to follow `job`. If the worker dies, this is the only record of them."""
        self.unsaved: dict[int, Key] = {}
        """Its earlier jobs whose output is not safe yet, by the number of their `Saved`."""
        self.permitted_until = NEVER
        self.sampling = messages.Sampling()
        self.deadline = NEVER
        self.started_at: float | None = None
        self.ending: End | None = None
        self.containers: dict[str, ContainerStatus] | None = None
        self.has_answered = False
        """It has sent a report since the launch began."""
        self.has_worked = False
        self.idle_since = 0.0
        self.overdue = False
        """It missed a deadline and was killed."""
        self._epoll = epoll
        self._outbox = bytearray()
        self._frames = messages.frame_reader()
        ours.setblocking(False)
        epoll.register(ours, _READ)

    def send(self, *orders: ToWorker) -> None:
        if not self.is_connected:
            return
        data = b"".join(map(messages.framed, orders))
        if not self._outbox:
            data = data[self._write(data) :]
            if not data:
                return
            self._epoll.modify(self.socket, _READ_OR_WRITE)
        self._outbox += data

    def flush(self) -> None:
        del self._outbox[: self._write(self._outbox)]
        if not self._outbox:
            self._epoll.modify(self.socket, _READ)

    def receive(self) -> list[FromWorker] | None:
        """Returns None once the worker has ended."""
        try:
            data = self.socket.recv(16384)
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        self._frames.feed(data)
        return [*map(_decode_report, self._frames)] if data else None

    def dismiss(self) -> None:
        """The worker cleans up and exits when it reads the end of its orders."""
        self.dismissed = True
        self.send(Dismiss())
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        # Its socket is still open, so this pid is still the worker's.
        if self.is_connected and self.pid is not None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.is_connected = False
        self._epoll.unregister(self.socket)
        with suppress(OSError):  # A child that the caller forked may hold a copy.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self.socket.send(data, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0
        except ConnectionError:
            return len(data)  # The next read tells that the worker is dead.
