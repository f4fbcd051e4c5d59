"""A runner's end of its interpreter.

Before each call the interpreter takes one byte, a ticket, from a pipe. Whatever the runner drains from
that pipe is therefore sure not to have started, be the interpreter busy or dead.
"""

import os
import signal
import subprocess
import time
from contextlib import suppress

import msgspec

from pilotage.core.process.interpreter import python_module
from pilotage.executor.protocol import LENGTH, CallOutcome, CallResult, RunnerReport

_READ_BYTES = 2**20
_TAIL_BYTES = 4000
_EXIT_SECONDS = 2.0
_RESULTS = msgspec.msgpack.Decoder(CallResult)


class InterpreterProcess:
    """An interpreter process, with the pipes to and from it."""

    def __init__(self) -> None:
        (bundles, to_child), (self._results, results) = os.pipe(), os.pipe()
        self._tickets, self._ticket_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        (self._stdout, stdout), (self._stderr, stderr) = os.pipe(), os.pipe()
        given = (bundles, self._tickets, results)
        self._process = subprocess.Popen(
            [*python_module("pilotage.executor.runner.interpreter"), *map(str, given)],
            stdout=stdout,
            stderr=stderr,
            pass_fds=given,
            process_group=0,
        )
        for descriptor in (bundles, results, stdout, stderr):
            os.close(descriptor)
        self._bundles = to_child
        self.pipes = [self._results, self._stdout, self._stderr]
        """The pipes from it that are still open."""
        for descriptor in self.pipes:
            os.set_blocking(descriptor, False)
        self._unparsed, self._stderr_tail = bytearray(), b""
        self.held = 0
        """Calls of the bundle that have neither ended nor been taken back."""
        self.is_busy = self.has_begun = False

    def give(self, bundle: bytes, calls: int) -> None:
        self.held, self.is_busy, self._stderr_tail = calls, True, b""
        os.write(self._ticket_writer, bytes(calls))
        with suppress(BrokenPipeError), open(self._bundles, "wb", closefd=False) as pipe:
            pipe.write(LENGTH.pack(len(bundle)))
            pipe.write(bundle)

    def take_back(self, report: RunnerReport, spare: int = 0) -> None:
        """Take back the calls that have not started, except the first `spare` of those held."""
        if self.held > spare:
            with suppress(BlockingIOError):
                count = len(os.read(self._tickets, self.held - spare))
                self.held -= count
                report.given_back += count

    def collect(self, report: RunnerReport) -> None:
        self._unparsed += self._drain(self._results)
        start = 0
        with memoryview(self._unparsed) as data:
            while len(data) >= (body := start + LENGTH.size):
                end = body + LENGTH.unpack_from(data, start)[0]
                if end > len(data):
                    break
                if end == body:
                    self.is_busy = False
                else:
                    report.results.append(_RESULTS.decode(data[body:end]))
                    self.held, self.has_begun = self.held - 1, True
                start = end
        del self._unparsed[:start]
        report.stdout += self._drain(self._stdout)
        report.stderr += (said := self._drain(self._stderr))
        self._stderr_tail = (self._stderr_tail + said)[-_TAIL_BYTES:]

    def has_died(self) -> bool:
        if self._results not in self.pipes:
            self._end()
        return self._process.poll() is not None

    def account_for_death(self, report: RunnerReport) -> None:
        """Fail the call that was running, and give back those behind it."""
        status = self._process.returncode
        if -status in (signal.SIGTERM, signal.SIGKILL):
            time.sleep(1)  # If the whole job is being stopped, the call is not to blame and runs again.
        self.collect(report)
        # One that dies before its first result fails a call all the same, or it would be tried for ever.
        self.take_back(report, spare=0 if self.has_begun else 1)
        if self.held:
            ending = f"exited with code {status}"
            if status < 0:
                ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            where = f"the call's interpreter on {os.environ.get('PILOTAGE_PILOT')}"
            tail = self._stderr_tail.decode(errors="replace")
            report.results.append(CallResult(CallOutcome.FAILED, 0.0, b"", tail, f"{where} {ending}"))

    def close(self) -> None:
        os.close(self._bundles)
        self._end(0 if self.held else _EXIT_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for descriptor in (self._tickets, self._ticket_writer, *self.pipes):
            os.close(descriptor)

    def _end(self, patience: float = _EXIT_SECONDS) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        self._process.wait()

    def _drain(self, descriptor: int) -> bytes:
        pieces, size = [], 0
        with suppress(BlockingIOError):
            while descriptor in self.pipes and size < _READ_BYTES:
                pieces.append(os.read(descriptor, 2**16))
                size += len(pieces[-1])
                if not pieces[-1]:
                    self.pipes.remove(descriptor)
                    os.close(descriptor)
        return b"".join(pieces)
