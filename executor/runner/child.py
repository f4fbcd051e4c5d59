"""A runner's end of its interpreter.

Before each call the interpreter takes one byte, a ticket, from a pipe. Whatever the runner drains from
that pipe is therefore sure not to have started, be the interpreter busy or dead.
"""

import os
import signal
import subprocess
import time
from collections import deque
from contextlib import suppress
from math import inf

import msgspec

from pilotage.core.units import format_duration
from pilotage.executor.protocol import (
    LENGTH,
    Bundle,
    CallBegan,
    CallContext,
    CallOutcome,
    CallResult,
    Imported,
    Initialized,
    Logged,
    RunnerReport,
)

_READ_BYTES = 2**20
_TAIL_BYTES = 4000
_EXIT_SECONDS = 2.0
_Event = CallResult | CallBegan | Initialized | Logged | Imported
_EVENTS = msgspec.msgpack.Decoder(_Event)


class InterpreterProcess:
    """An interpreter process, with the pipes to and from it."""

    def __init__(
        self, command: list[str], most_calls: int | None, variables: dict[bytes, bytes | None]
    ) -> None:
        """It starts with `variables` changed, since some, such as LD_LIBRARY_PATH, count only then."""
        environ = {name: value for name, value in {**os.environb, **variables}.items() if value is not None}
        (bundles, to_child), (self._results, results) = os.pipe(), os.pipe()
        self._tickets, self._ticket_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        (self._stdout, stdout), (self._stderr, stderr) = os.pipe(), os.pipe()
        given = (bundles, self._tickets, results)
        self._process = subprocess.Popen(
            [*command, *map(str, given)],
            env=environ,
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
        self.held: deque[int] = deque()
        """The calls of the bundle that have neither ended nor been taken back."""
        self.is_busy = self._has_begun = self._is_initializing = False
        self.variables, self.calls_left = variables, most_calls or inf
        self._generation: int | None = None
        """The generation of its first bundle, and None until it has had one."""
        self.deadline = self._time_limit = inf
        """When the time of the running call is up."""
        self._kill_reason: str | None = None

    def suits(self, context: CallContext) -> bool:
        """An unused interpreter must have started with these variables, and a used one since the restart."""
        if self._generation is None:
            return self.variables == context.variables
        return self._generation >= context.generation

    def give(self, bundle: Bundle, message: bytes, report: RunnerReport) -> None:
        """`message` is the bundle as it came. Calls beyond `calls_left` are given back."""
        count = int(min(len(bundle.calls), self.calls_left))
        report.given_back += len(bundle.calls) - count
        self.held.extend(call.number for call in bundle.calls[:count])
        self.is_busy, self._stderr_tail = True, b""
        os.write(self._ticket_writer, bytes(count))
        if self._generation is None:
            self._generation = bundle.context.generation
            self._is_initializing = bundle.initializer is not None
            self._write(msgspec.msgpack.encode(dict(os.environb)))
        self._write(message)

    def take_back(self, report: RunnerReport, spare: int = 0) -> None:
        """Take back the calls that have not started, except the first `spare` of those held."""
        if len(self.held) > spare:
            with suppress(BlockingIOError):
                for _ in os.read(self._tickets, len(self.held) - spare):
                    self.held.pop()
                    report.given_back += 1

    def enforce(self, report: RunnerReport, to_kill: set[int]) -> None:
        """Kill the running call if that was ordered, or if its time is up."""
        if time.monotonic() < self.deadline and (not to_kill or to_kill.isdisjoint(self.held)):
            return
        self.take_back(report)  # From here on no other call can start, and be killed in its place.
        self.collect(report)
        is_overdue = time.monotonic() >= self.deadline
        if len(self.held) == 1 and (is_overdue or self.held[0] in to_kill):
            self._kill_reason = "the call was killed"
            if is_overdue:
                self._kill_reason = f"the call exceeded its time limit of {format_duration(self._time_limit)}"
            self._kill_group()
            self._process.wait()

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
                    self._take(_EVENTS.decode(data[body:end]), report)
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
        if -status in (signal.SIGTERM, signal.SIGKILL) and not self._kill_reason:
            time.sleep(1)  # If the whole job is being stopped, the call is not to blame and runs again.
        self.collect(report)
        # One that dies before its first result fails a call all the same, or it would be tried for ever.
        self.take_back(report, spare=0 if self._has_begun else 1)
        ending = f"exited with code {status}"
        if status < 0:
            ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        tail = self._stderr_tail.decode(errors="replace")
        if self._is_initializing:
            report.initializer_failure = f"its interpreter {ending}\n{tail}".rstrip()
        elif self.held:
            problem = (
                self._kill_reason or f"the call's interpreter on {os.environ['PILOTAGE_PILOT']} {ending}"
            )
            report.results.append(CallResult(CallOutcome.FAILED, 0.0, b"", tail, problem))

    def close(self) -> None:
        os.close(self._bundles)
        self._end(0 if self.held or self._is_initializing or self._generation is None else _EXIT_SECONDS)
        self._kill_group()
        for descriptor in (self._tickets, self._ticket_writer, *self.pipes):
            os.close(descriptor)

    def _take(self, event: _Event, report: RunnerReport) -> None:
        match event:
            case CallResult():
                report.results.append(event)
                self.held.popleft()
                self._has_begun, self.deadline, self.calls_left = True, inf, self.calls_left - 1
            case CallBegan():
                self._time_limit, self.deadline = event.time_limit, time.monotonic() + event.time_limit
            case Initialized():
                self._is_initializing, report.initializer_failure = False, event.traceback
            case Logged():
                report.log_records.append(event.record)
            case Imported():
                report.imported |= event.files

    def _write(self, message: bytes) -> None:
        with suppress(BrokenPipeError), open(self._bundles, "wb", closefd=False) as pipe:
            pipe.write(LENGTH.pack(len(message)))
            pipe.write(message)

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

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
