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
    """One attempt's output. While a write fails, the chunk is kept and the payload waits on its pipe."""

    def __init__(
        self, job: PlainJob, sink: OutputSink, loop: Loop, on_trouble: Callable[[str | None], None]
    ) -> None:
        self._job = job
        self._sink = sink
        self._loop = loop
        self._on_trouble = on_trouble
        self._writer: OutputWriter | None = None
        self._streams: dict[int, str | int] = {}
        """By a pipe's reading end: the sink's stream, or the descriptor of a file."""
        self._inlets: dict[str | bytes, int] = {}
        self._outlets: dict[int, int] = {}
        self._opened: list[int] = []
        self._unwritten: list[tuple[str | int, bytes]] = []
        self._last_chunks = 0
        self._abandoned = False
        self.trouble: str | None = None
        self.lost: str | None = None
        """Why some output was given up."""
        self.receipt: int | None = None

    def inlets(self, container: str | None) -> dict[int, int]:
        """The descriptors for a process's stdout and stderr."""
        return {
            1: self._inlet(stream_name(STDOUT, container), self._job.stdout),
            2: self._inlet(stream_name(STDERR, container), self._job.stderr),
        }

    def add_to_stderr(self, data: bytes, container: str | None = None) -> None:
        inlet = self.inlets(container)[2]
        if inlet in self._outlets:
            self._unwritten.append((self._streams[self._outlets[inlet]], data))
            if self.trouble is None:
                self._flush()

    def finish(self) -> bool:
        """Once the processes are gone. False while the rest cannot be written: ask again later."""
        while self.trouble is None and self._last_chunks < _LAST_CHUNKS * len(self._streams):
            waiting = self._streams.keys() & self._loop.readable()
            if not waiting:
                break
            self._last_chunks += 1
            self._read(min(waiting))
        if self.trouble is None and self._writer is not None:
            try:
                self.receipt = self._writer.close()
            except Exception as error:
                self._stall(error)
        if self.trouble is not None:
            return False
        self._close()
        return True

    def abandon(self) -> None:
        """From now on, drop what cannot be written: the job has to end."""
        self._abandoned = True
        if self.trouble is not None:
            self._retry()

    def _inlet(self, stream: str, path: bytes | None) -> int:
        key = stream if path is None else os.path.realpath(path)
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
        self._streams[outlet] = target
        self._outlets[inlet] = outlet
        if self.trouble is None:
            self._loop.watch(outlet, partial(self._read, outlet))
        return inlet

    def _open_file(self, path: bytes) -> int:
        try:
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666)
        except OSError as error:
            raise LaunchError(f"cannot write to {printable(path, 200)}: {describe_error(error)}") from None
        self._opened.append(descriptor)
        return descriptor

    def _read(self, outlet: int) -> None:
        self._unwritten.append((self._streams[outlet], os.read(outlet, _CHUNK)))
        self._flush()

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
        trouble = f"cannot write the output: {describe_error(error)}"
        if self._abandoned or not isinstance(error, OSError):
            self.lost = trouble
            self._unwritten.clear()
            return
        self.trouble = trouble
        self._on_trouble(trouble)
        for outlet in self._streams:
            self._loop.unwatch(outlet)
        self._loop.call_later(_RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        if self.trouble is None:
            return
        self.trouble = None
        wrote_nothing = not self._unwritten  # It was the closing that failed, which `finish` repeats.
        self._flush()
        if self.trouble is None and not wrote_nothing:
            self._on_trouble(None)
        if self.trouble is None:
            for outlet in self._streams:
                self._loop.watch(outlet, partial(self._read, outlet))

    def _close(self) -> None:
        for outlet in self._streams:
            self._loop.unwatch(outlet)
        for descriptor in self._opened:
            try:
                os.close(descriptor)
            except OSError as error:  # NFS reports a full disk only now.
                self.lost = f"cannot write the output: {describe_error(error)}"
