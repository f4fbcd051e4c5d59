"""Passes on what a rank and MPICH's launcher say to each other, to learn whether the rank left properly.

If one exits 0 without MPI_Finalize, that launcher kills the others, and may then exit 0 itself.
If one aborts, it cuts all of them off at once, and nobody can tell any more which was first.
"""

import re
import socket
from contextlib import suppress

_ABORT = re.compile(rb"cmd=abort exitcode=(-?\d+)")


class PmiWatch:
    """Stands between one rank and its launcher, on the socket of MPICH's start-up protocol, PMI."""

    def __init__(self, launcher_fd: int) -> None:
        self._launcher = socket.socket(fileno=launcher_fd)
        self._rank, self.programs_end = socket.socketpair()
        self._launcher.setblocking(True)
        self.is_midway = self.has_finalized = False
        self.abort_code = 0
        """Unless it is 0, the rank must end with it. Its program waits for an answer that never comes."""

    def descriptors(self) -> tuple[int, int]:
        return self._launcher.fileno(), self._rank.fileno()

    def pass_on(self, fd: int) -> bool:
        """Returns False once that side has hung up."""
        is_request = fd == self._rank.fileno()
        source, sink = (self._rank, self._launcher) if is_request else (self._launcher, self._rank)
        with suppress(OSError):
            if data := source.recv(65536):
                if is_request:
                    self._note(data)
                if not self.abort_code:
                    sink.sendall(data)
                return True
        with suppress(OSError):
            if not is_request:
                sink.shutdown(socket.SHUT_WR)
        return False

    def close(self) -> None:
        self._launcher.close()
        self._rank.close()

    def _note(self, request: bytes) -> None:
        """Each request waits for its answer, so it arrives by itself."""
        if abort := _ABORT.match(request):
            self.abort_code = int(abort[1]) % 256
        self.has_finalized = b"cmd=finalize" in request
        self.is_midway = not (self.has_finalized or abort)
