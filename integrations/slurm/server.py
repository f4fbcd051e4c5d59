"""Answers the stand-ins on this node from threads that stay connected to the matcher.

A stand-in that had to import Pilotage and connect would take ten times as long as the real command.
"""

import errno
import io
import marshal
import os
import socket
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import Any, Self

from pilotage.client import Client
from pilotage.core.model.limits import Limits
from pilotage.core.payload.stand_in_program import EXIT, HANDLE_ALONE, READ, WRITE, is_own_user
from pilotage.integrations.slurm.dispatch import dispatch
from pilotage.integrations.slurm.invocation import Invocation, submitter_of

# Each call that waits, as `sbatch --wait` does, holds a thread and a few descriptors.
_MOST_THREADS = 100
_TIME_TO_ANSWER = 2.0


class _Caller:
    """The process of one stand-in, which reads and writes on its handler's behalf."""

    def __init__(self, link: socket.socket) -> None:
        self._link, self._answers = link, link.makefile("rb")

    def receive(self) -> Any:
        return marshal.load(self._answers)

    def order(self, *order: int | str | bytes | None) -> None:
        self._link.sendall(marshal.dumps(order))

    def read(self, path: str | None, most: int) -> bytes:
        self.order(READ, path, most)
        answer: bytes | int = self.receive()
        if isinstance(answer, int):
            raise OSError(answer, os.strerror(answer))
        return answer

    def close(self) -> None:
        self._answers.close()
        self._link.close()


class _CallersStream(io.StringIO):
    """Its `flush` raises BrokenPipeError once the caller is gone, and so ends a handler that waits."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        super().__init__()
        self._send = send

    def flush(self) -> None:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        self._send(os.fsencode(text))


class StandInServer:
    """Listens at the first free name for its state folder, so that later ones reuse the executables."""

    def __init__(self, client: Client, notify: Callable[[str], None], variables: Mapping[str, str]) -> None:
        """`variables` are for each call, although a tool may have cleared its environment."""
        self._client, self._notify, self._variables = client, notify, variables
        self._told: set[str] = set()
        self._threads = self._busy = 0
        self._changed = threading.Condition()
        self._listener = socket.socket(socket.AF_UNIX)
        for number in count():
            identity = ascii((os.uname().nodename, os.geteuid(), str(client.dir), number))
            self.name = f"pilotage-{blake2b(identity.encode(), digest_size=12).hexdigest()}"
            try:
                self._listener.bind(f"\0{self.name}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise

    def __enter__(self) -> Self:
        self._listener.listen(socket.SOMAXCONN)
        self._add_thread()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)  # This wakes the threads that wait for a call.
        with self._changed:
            self._changed.wait_for(lambda: not self._threads, _TIME_TO_ANSWER)
        self._listener.close()

    def _add_thread(self) -> None:
        with suppress(RuntimeError):  # The user's limit on processes counts threads too.
            threading.Thread(target=self._take_calls, daemon=True).start()
            self._threads += 1

    def _take_calls(self) -> None:
        with suppress(OSError):
            while True:
                link, _ = self._listener.accept()
                with self._changed:
                    self._busy += 1
                    if self._busy == self._threads < _MOST_THREADS:
                        self._add_thread()
                    is_last_free = self._busy == self._threads
                caller = _Caller(link)
                with suppress(EOFError, OSError):  # The caller is gone.
                    if is_own_user(link):
                        self._answer(caller, is_last_free)
                with self._changed:
                    self._busy -= 1
                caller.close()
        self._client.channel.close()
        with self._changed:
            self._threads -= 1
            self._changed.notify()

    def _answer(self, caller: _Caller, is_last_free: bool) -> None:
        command, folder, submitter, arguments, variables, cwd, umask, soft_limits = caller.receive()
        if is_last_free or folder != str(self._client.dir):
            caller.order(HANDLE_ALONE)
            return
        environ = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
        stdout, stderr = (_CallersStream(partial(caller.order, WRITE, number)) for number in (1, 2))
        call = Invocation(
            command,
            arguments,
            environ | dict(self._variables),
            cwd,
            stdout,
            stderr,
            self._client,
            read=caller.read,
            limits=Limits(umask, soft_limits),
            submitter=submitter_of(submitter, environ),
            notify=self._notify_once,
        )
        try:
            exit_code = dispatch(call)
        except Exception:  # As in a process of its own, a fault costs only this call.
            traceback.print_exc(file=stderr)
            exit_code = 1
        for stream in (stdout, stderr):
            if stream.tell():
                stream.flush()
        caller.order(EXIT, exit_code)

    def _notify_once(self, notice: str) -> None:
        if notice not in self._told:
            self._told.add(notice)
            self._notify(notice)
