"""Carrying a payload's output from its pipes to the sink, or to the files that the job names."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pilotage.ce.inner import LaunchError
from pilotage.ce.job import PlainJob
from pilotage.ce.loop import Loop
from pilotage.ce.programs import describe_error
from pilotage.core.output import STDERR, STDOUT, OutputSink, OutputWriter, stream_name
from pilotage.core.text import printable

_CHUNK = 64 * 1024
_RETRY_SECONDS = 0.25
# Enough for the largest pipe. A process outside the job may hold the other end, and never stop.
_LAST_CHUNKS = 32
_USUAL_STREAMS = frozenset({STDOUT, STDERR})


class ConsoleSink:
    """The sink of a pool that was given none: output goes where the caller's own does."""

    def open(self, job: int, attempt: int, member: int, batch: int) -> "ConsoleSink":
        return self

    def write(self, stream: str, data: bytes) -> None:
        with suppress(BrokenPipeError):
            while data:
                data = data[os.write(1 if stream.startswith(STDOUT) else 2, data) :]

    def close(self) -> None:
        return None


class Capture:
    """The output of one worker's jobs. While a write fails, the chunk is kept and the payload waits."""

    _job: PlainJob
    _writer: OutputWriter | None
    _last_chunks: int
    _abandoned: bool
    lost: str | None
    """Why some of this job's output was given up."""
    receipt: int | None

    def __init__(self, sink: OutputSink, loop: Loop, on_trouble: Callable[[str | None], None]) -> None:
        self._sink = sink
        self._loop = loop
        self._on_trouble = on_trouble
        self._inlets: dict[str | bytes, int] = {}
        """What processes write to, by stream or by file."""
        self._outlets: dict[int, int] = {}
        """The reading end of each inlet that is a pipe."""
        self._targets: dict[int, str | int] = {}
        """For each outlet, the sink's stream or the descriptor of a file."""
        self._opened: list[int] = []
        self._unwritten: list[tuple[str | int, bytes]] = []
        self._is_stalled = self._has_job = False

    def begin(self, job: PlainJob) -> None:
        self._job = job
        self._writer = self.lost = self.receipt = None
        self._last_chunks = 0
        self._abandoned, self._has_job = False, True

    def inlets(self, container: str | None) -> dict[int, int]:
        """The descriptors for a process's stdout and stderr."""
        return {
            1: self._inlet(stream_name(STDOUT, container), self._job.stdout),
            2: self._inlet(stream_name(STDERR, container), self._job.stderr),
        }

    def add_to_stderr(self, data: bytes, container: str | None = None) -> None:
        if data and (outlet := self._outlets.get(self.inlets(container)[2])):
            self._unwritten.append((self._targets[outlet], data))
            if not self._is_stalled:
                self._flush()

    def finish(self) -> bool:
        """Once the processes are gone. False while the rest cannot be written: ask again later."""
        while not self._is_stalled and (waiting := self._targets.keys() & self._loop.readable()):
            if self._last_chunks > _LAST_CHUNKS * len(self._targets):
                self._close()
            else:
                self._last_chunks += 1
                self._read(min(waiting))
        if self._writer is not None and not self._is_stalled:
            try:
                self.receipt = self._writer.close()
            except Exception as error:
                self._stall(error)
        if self._is_stalled:
            return False
        self._has_job = False
        # The usual two pipes serve the next job too, unless this one changed their mode.
        if self._inlets.keys() != _USUAL_STREAMS or not all(map(os.get_blocking, self._outlets)):
            self._close()
        return True

    def abandon(self) -> None:
        """From now on, drop what cannot be written: the job has to end."""
        self._abandoned = True
        self._retry()

    def _inlet(self, stream: str, path: bytes | None) -> int:
        key = stream if path is None else _resolved(path)
        if key not in self._inlets:
            if key == b"/dev/null":
                self._inlets[key] = self._open_file(b"/dev/null")
            else:
                # Through a pipe even to a file, which `echo x >/dev/stderr` would truncate.
                self._inlets[key] = self._open_pipe(stream if path is None else self._open_file(path))
        return self._inlets[key]

    def _open_pipe(self, target: str | int) -> int:
        # The writing end stays open here, so that no end of file ever wakes the worker.
        outlet, inlet = os.pipe()
        self._opened += (outlet, inlet)
        self._outlets[inlet] = outlet
        self._targets[outlet] = target
        if not self._is_stalled:
            self._loop.watch(outlet, partial(self._read, outlet))
        return inlet

    def _open_file(self, path: bytes) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_NOCTTY
        try:
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
            descriptor = os.open(path, flags, 0o666)
        except OSError as error:
            raise LaunchError(f"cannot write to {printable(path, 200)}: {describe_error(error)}") from None
        self._opened.append(descriptor)
        return descriptor

    def _read(self, outlet: int) -> None:
        if self._has_job:
            self._unwritten.append((self._targets[outlet], os.read(outlet, _CHUNK)))
            self._flush()
        else:  # The last job handed its pipe to an outsider.
            self._close()

    def _flush(self) -> None:
        try:
            while self._unwritten:
                target, data = self._unwritten[0]
                if rest := self._write(target, data):
                    self._unwritten[0] = target, rest
                else:
                    del self._unwritten[0]
        except Exception as error:
            self._stall(error)

    def _write(self, target: str | int, data: bytes) -> bytes:
        if isinstance(target, int):
            return data[os.write(target, data) :]
        if self._writer is None:
            job = self._job
            self._writer = self._sink.open(job.id, job.attempt, job.member or 0, job.batch)
        self._writer.write(target, data)
        return b""

    def _stall(self, error: Exception) -> None:
        if self._abandoned or not isinstance(error, OSError):
            self.lost = _cannot_write(error)
            self._unwritten.clear()
            return
        self._is_stalled = True
        self._on_trouble(_cannot_write(error))
        for outlet in self._targets:
            self._loop.unwatch(outlet)
        self._loop.call_later(_RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        if not self._is_stalled:
            return
        self._is_stalled = False
        was_writing = bool(self._unwritten)  # Otherwise it was closing, which `finish` repeats.
        self._flush()
        if not self._is_stalled:
            for outlet in self._targets:
                self._loop.watch(outlet, partial(self._read, outlet))
            if was_writing:
                self._on_trouble(None)

    def _close(self) -> None:
        for outlet in self._targets:
            self._loop.unwatch(outlet)
        for descriptor in self._opened:
            try:
                os.close(descriptor)
            except OSError as error:  # NFS reports a full disk only now.
                self.lost = _cannot_write(error)
        self._inlets, self._outlets, self._targets, self._opened = {}, {}, {}, []


def _resolved(path: bytes) -> bytes:
    return path if path == b"/dev/null" else os.path.realpath(path)


def _cannot_write(error: Exception) -> str:
    return f"cannot write the output: {describe_error(error)}"
