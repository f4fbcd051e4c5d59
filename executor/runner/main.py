"""The job that serves an `Executor`: it passes bundles to an interpreter, and reports what became of them."""

import os
import sys
import time
from contextlib import suppress
from functools import partial

import msgspec
import zmq

from pilotage.core.process.titles import set_title
from pilotage.core.protocol import wire
from pilotage.core.units import format_duration
from pilotage.executor.connection import CONFIG_VARIABLE, RunnerConfig, frames, python_version
from pilotage.executor.protocol import (
    BlobCopies,
    BlobPiece,
    BlobsFreed,
    Bundle,
    CallOutcome,
    CallResult,
    Dismissal,
    KillOrder,
    RunnerHello,
    RunnerReport,
)
from pilotage.executor.runner import blob_files
from pilotage.executor.runner.child import InterpreterProcess

_LOOK_SECONDS = 0.25
_HOLD_SECONDS = 0.1
"""A bundle is meant to take a fraction of this. After it, the calls that wait go back for other runners."""
_BATCHING_SECONDS = 0.001
_ORDERS = msgspec.msgpack.Decoder(Bundle | KillOrder | Dismissal | BlobCopies | BlobPiece | BlobsFreed)
_NOTHING = RunnerReport()


class _Dismissed(Exception):
    """The runner was told to leave, or the program that it serves is gone."""


class Runner:
    """Passes messages between the dispatcher and one interpreter at a time."""

    def __init__(self, config: RunnerConfig) -> None:
        self._start_child = partial(InterpreterProcess, config.interpreter, config.calls_per_interpreter)
        self._child = self._start_child({})  # First, so that it warms up meanwhile.
        self._link = _connect(config)
        self._socket = self._link.sockets[0]
        self._report = RunnerReport()
        self._due = 0.0
        self._next: tuple[Bundle, bytes] | None = None
        """The bundle that has yet to be started, and the message in which it came."""
        self._to_kill: set[int] = set()

    def serve(self) -> None:
        job, attempt, pilot = (os.environ[f"PILOTAGE_{name}"] for name in ("JOB_ID", "ATTEMPT", "PILOT"))
        self._send(RunnerHello(int(job), int(attempt), pilot))
        try:
            with suppress(_Dismissed):
                while True:
                    self._turn()
        finally:
            self._child.close()

    def _turn(self) -> None:
        child, now = self._child, time.monotonic()
        until = self._due if child.is_busy and self._due > now else now + _LOOK_SECONDS
        self._listen(child.pipes, min(until, child.deadline) - now)
        self._report_progress()
        if self._next and not self._child.is_busy:
            (bundle, message), self._next = self._next, None
            self._start(bundle, message)
        elif len(self._child.held) > 1:
            time.sleep(_BATCHING_SECONDS)  # Waking for each result would cost more than a short call does.

    def _listen(self, pipes: list[int], seconds: float) -> BlobCopies | BlobPiece | None:
        """Wait for an order or for one of `pipes`. An order is carried out, and an answer is returned."""
        if not self._link.is_connected():
            raise _Dismissed
        sources: list[wire.Socket | int] = [self._socket, *pipes]
        if self._socket not in wire.poll([(source, zmq.POLLIN) for source in sources], seconds):
            return None
        try:
            message = b"".join(self._socket.recv_multipart(zmq.NOBLOCK))
        except zmq.Again:  # The connection has broken since, and took its unread messages along.
            raise _Dismissed from None
        match order := _ORDERS.decode(message):
            case Bundle():
                self._next, self._to_kill = (order, message), set()
            case KillOrder():
                self._to_kill.add(order.call)
            case BlobsFreed():
                blob_files.delete(order.blobs)
            case Dismissal():
                raise _Dismissed
        return order if isinstance(order, BlobCopies | BlobPiece) else None

    def _ask(self, question: msgspec.Struct) -> BlobCopies | BlobPiece:
        self._send(question)
        while (answer := self._listen([], _LOOK_SECONDS)) is None:
            pass
        return answer

    def _start(self, bundle: Bundle, message: bytes) -> None:
        if not self._child.suits(bundle.context):
            self._replace_child(bundle.context.variables)
        try:
            for blob, size in bundle.blobs.items():
                blob_files.fetch(blob, size, self._ask)
        except OSError as error:
            problem = f"its data cannot be kept in the scratch folder on {os.uname().nodename}: {error}"
            failure = CallResult(CallOutcome.FAILED, 0.0, problem=f"the call cannot start, since {problem}")
            self._send(RunnerReport([failure], given_back=len(bundle.calls) - 1))
            return
        if any(call.number in self._to_kill for call in bundle.calls):
            self._send(RunnerReport(given_back=len(bundle.calls)))
        else:
            self._child.give(bundle, message, self._report)
            self._due = time.monotonic() + _HOLD_SECONDS

    def _report_progress(self) -> None:
        child, report = self._child, self._report
        child.collect(report)
        child.enforce(report, self._to_kill)
        is_late = time.monotonic() >= self._due
        if child.has_died():
            child.account_for_death(report)
            self._replace_child(child.variables)
        elif is_late:
            child.take_back(report, spare=1)
        if (is_late or not self._child.is_busy) and report != _NOTHING:
            self._send(report)
            self._report = RunnerReport()
        if not self._child.calls_left and not self._child.is_busy:
            self._replace_child(child.variables)

    def _replace_child(self, variables: dict[bytes, bytes | None]) -> None:
        self._child.close()
        self._child = self._start_child(variables)

    def _send(self, message: msgspec.Struct) -> None:
        with suppress(zmq.Again):  # The connection is gone, which the loop sees next.
            self._socket.send_multipart(frames(msgspec.msgpack.encode(message)), zmq.NOBLOCK)


def _connect(config: RunnerConfig) -> wire.Link:
    # The options of every socket here. A connection that was lost took messages with it, so it is final.
    options = {zmq.RECONNECT_IVL: -1, zmq.SNDHWM: 0, zmq.HANDSHAKE_IVL: 0, zmq.TCP_KEEPALIVE: 1}
    options |= {zmq.TCP_KEEPALIVE_IDLE: 30, zmq.TCP_KEEPALIVE_INTVL: 10, zmq.TCP_KEEPALIVE_CNT: 6}
    for option, value in options.items():
        zmq.Context.instance().setsockopt(option, value)
    link = wire.Link(config.addresses, config.server_key, config.keys)
    deadline = time.monotonic() + config.patience
    while not link.is_connected(_LOOK_SECONDS):
        if config.caller.is_alive() is False:
            sys.exit("the program that asked for this runner has ended")
        if time.monotonic() > deadline:
            sys.exit(
                f"cannot reach the program on {config.caller.host} from {os.uname().nodename} within "
                f"{format_duration(config.patience)}: tried {', '.join(config.addresses)}"
            )
    return link


def main() -> None:
    config = msgspec.json.decode(bytes.fromhex(os.environ.pop(CONFIG_VARIABLE)), type=RunnerConfig)
    if config.python != python_version():
        sys.exit(
            f"{sys.executable} is {python_version()} on {os.uname().nodename}, but the calls come from "
            f"{config.python}: pickled functions need the same version of Python on both sides"
        )
    set_title(f"runner for process {config.caller.pid} on {config.caller.host}")
    Runner(config).serve()


if __name__ == "__main__":
    main()
