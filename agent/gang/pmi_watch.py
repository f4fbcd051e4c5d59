"""Passes on what a rank and MPICH's launcher say to each other, to learn whether the rank left properly.

If one exits 0 without MPI_Finalize, that launcher kills the others, and may then exit 0 itself.
"""

import socket
from contextlib import suppress


class PmiWatch:
    def __init__(self, launcher_fd: int) -> None:
        self._launcher = socket.socket(fileno=launcher_fd)
        self._rank, self.programs_end = socket.socketpair()
        self._launcher.setblocking(True)
        self.is_midway = False

    def descriptors(self) -> tuple[int, int]:
        return self._launcher.fileno(), self._rank.fileno()

    def pass_on(self, fd: int) -> bool:
        """False once that side has hung up."""
        source, sink = (
            (self._rank, self._launcher) if fd == self._rank.fileno() else (self._launcher, self._rank)
        )
        with suppress(OSError):
            if data := source.recv(65536):
                if source is self._rank:  # Each request waits for its answer, so it arrives by itself.
                    self.is_midway = b"cmd=finalize" not in data and b"cmd=abort" not in data
                sink.sendall(data)
                return True
        with suppress(OSError):
            if sink is self._rank:
                sink.shutdown(socket.SHUT_WR)
        return False

    def close(self) -> None:
        self._launcher.close()
