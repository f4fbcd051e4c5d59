"""Starting a matcher as a process of its own."""

import os
import select
import subprocess
import time
from contextlib import suppress

import msgspec

from pilotage.core.errors import UnreachableError, error_named
from pilotage.core.model.settings import Settings
from pilotage.core.process.interpreter import python_module
from pilotage.core.protocol.messages import Refusal
from pilotage.core.protocol.requests import Attach
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import Purpose


class MatcherProcess:
    """A matcher that this process has started."""

    def __init__(
        self, folder: StateFolder, settings: Settings, purpose: Purpose, starter: Attach | None = None
    ):
        self._timeout = settings.start_timeout
        order = msgspec.json.encode((os.fsencode(folder.path), settings, purpose, starter))
        try:
            # In a session of its own: Ctrl-C must not reach it, since it has to outlive the pilots.
            self._process = subprocess.Popen(
                [*python_module("pilotage.matcher"), order],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                cwd="/",
            )
        except OSError as error:
            raise UnreachableError(
                f"cannot start the matcher on {os.uname().nodename}: {error.strerror}"
            ) from None

    def wait_until_up(self) -> None:
        """It says "up", or why not, on a last line, and then lets go of the pipe."""
        said = self._read_all()
        last = said.strip().rpartition(b"\n")[2]
        if last == b"up":
            return
        self._process.wait()
        with suppress(msgspec.DecodeError):
            refusal = msgspec.json.decode(last, type=Refusal)
            raise error_named(refusal.kind)(refusal.message)
        raise UnreachableError(
            f"the matcher died while starting on {os.uname().nodename} "
            f"(exit status {self._process.returncode}): {printable(last, 500) or 'it said nothing'}"
        )

    def _read_all(self) -> bytes:
        assert self._process.stdout is not None
        said, deadline = b"", time.monotonic() + self._timeout
        with self._process.stdout as pipe:
            waiter = select.poll()
            waiter.register(pipe, select.POLLIN)
            while waiter.poll(max(deadline - time.monotonic(), 0) * 1000):
                if not (more := os.read(pipe.fileno(), 4096)):
                    return said
                said += more
        self._process.kill()
        self.reap(5)
        raise UnreachableError(
            f"the matcher did not come up on {os.uname().nodename} within {format_duration(self._timeout)} "
            "(--start-timeout)"
        )

    def reap(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
