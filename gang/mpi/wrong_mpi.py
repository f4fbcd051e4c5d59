"""A false start-up server for each MPI that was not launched.

A program of such an MPI would run as a lone rank and succeed. These variables make it call us instead.
"""

import os
import select
import socket
from collections.abc import Mapping
from contextlib import suppress

_MOST_CALLERS = 16


class WrongMpiDetector:
    """Listens where a program of another MPI would look for its launcher."""

    def __init__(self) -> None:
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.setblocking(False)
        self._secret = b"%d" % (10**9 + int.from_bytes(os.urandom(4)) % 10**9)  # MPICH's ID is an int.
        self._callers: dict[int, socket.socket] = {}
        self._events = select.epoll()
        self._events.register(self._server, select.EPOLLIN)

    def fileno(self) -> int:
        return self._events.fileno()

    def variables(self, given: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """`given` holds what the launcher offers."""
        port = self._server.getsockname()[1]
        variables: dict[bytes, bytes] = {}
        if not given.keys() & {b"PMI_FD", b"PMI_PORT"}:
            variables |= {b"PMI_PORT": b"127.0.0.1:%d" % port, b"PMI_ID": self._secret}
        if b"PMIX_RANK" not in given:
            for version in (b"2", b"21", b"3", b"4", b"41"):
                variables[b"PMIX_SERVER_URI" + version] = b"detector.0;tcp4://127.0.0.1:%d" % port
            variables |= {b"PMIX_NAMESPACE": b"detector" + self._secret, b"PMIX_RANK": b"0"}
            # Open MPI 4 looks for a server only if it is told that it has one.
            variables[b"OMPI_MCA_orte_local_daemon_uri"] = b"0.0;tcp://127.0.0.1:%d" % port
        return variables

    def caller(self) -> str | None:
        """The program's MPI, if it has called. Any other program on the node may connect too."""
        for fd, _ in self._events.poll(0):
            with suppress(OSError):
                if fd == self._server.fileno():
                    self._accept()
                elif fd in self._callers and (family := self._hear(self._callers.pop(fd))):
                    return family
        return None

    def _accept(self) -> None:
        connection = self._server.accept()[0]
        connection.setblocking(False)
        self._callers[connection.fileno()] = connection
        self._events.register(connection, select.EPOLLIN)
        if len(self._callers) > _MOST_CALLERS:
            self._callers.pop(next(iter(self._callers))).close()

    def _hear(self, connection: socket.socket) -> str | None:
        """Both send their ID in their first packet."""
        with connection:
            said = connection.recv(4096)
            if self._secret not in said:
                return None
            connection.detach()  # Left waiting, the program cannot go on alone before it is killed.
            return "mpich" if said.startswith(b"cmd=") else "openmpi"
