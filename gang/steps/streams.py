"""A task's stdin, stdout and stderr on its node."""

import os
import select
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from pilotage.ce.event_loop import EventLoop

_PIECE = 65536


def open_stream(path: bytes, number: int, append: bool) -> int:
    """For stdin, stdout or stderr. Output is always appended, since the script may write there too."""
    if number == 0:
        return os.open(path, os.O_RDONLY)
    with suppress(OSError):  # The error of the file itself says more.
        os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC), 0o666)


class TaskInput:
    """Feeds a task's stdin at its own pace, so that one which never reads holds no other up."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self.tasks_end, self._inlet = os.pipe()
        os.set_blocking(self._inlet, False)
        self.backlog: deque[bytes] = deque()
        self.is_open = True

    def add(self, data: bytes) -> None:
        """Empty `data` is the end of the input."""
        if self.is_open:
            self.backlog.append(data)
            self._loop.watch(self._inlet, self._write, select.POLLOUT)

    def _write(self) -> None:
        data = self.backlog.popleft()
        try:
            if rest := data[os.write(self._inlet, data) :]:
                self.backlog.appendleft(rest)
        except BlockingIOError:
            self.backlog.appendleft(data)
        except BrokenPipeError:
            data = b""
        if not (data and self.backlog):
            self._loop.unwatch(self._inlet)
        if not data:
            self.is_open = False
            self.backlog.clear()
            os.close(self._inlet)


class TaskOutput:
    """Passes a task's stdout or stderr on in whole lines, so that those of several tasks do not mix."""

    def __init__(
        self, loop: EventLoop, write: Callable[[bytes], None], label: bytes, unbuffered: bool
    ) -> None:
        self._loop, self._write, self._label, self._unbuffered = loop, write, label, unbuffered
        self._outlet, self.tasks_end = os.pipe()
        os.set_blocking(self._outlet, False)
        self._unfinished = b""
        self._is_open = self._at_line_start = True
        loop.watch(self._outlet, self.read)

    def read(self) -> bool:
        """Returns whether there may be more to read at once."""
        try:
            data = os.read(self._outlet, _PIECE) if self._is_open else b""
        except BlockingIOError:
            return False
        if not data:
            self.close()
            return False
        data = self._unfinished + data
        end = data.rfind(b"\n") + 1
        if self._unbuffered or len(data) - end >= _PIECE:
            end = len(data)
        self._unfinished = data[end:]
        self._pass_on(data[:end])
        return True

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.unwatch(self._outlet)
            os.close(self._outlet)
            self._pass_on(self._unfinished + b"\n" * bool(self._label and self._unfinished))

    def _pass_on(self, data: bytes) -> None:
        if data:
            labelled = data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:] if self._label else data
            self._write(self._label * self._at_line_start + labelled)
            self._at_line_start = data.endswith(b"\n")
