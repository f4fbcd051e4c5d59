"""The job that serves an `Executor`: it passes bundles to an interpreter, and reports what became of them."""

import os
import sys
import time
from contextlib import suppress

import msgspec
import zmq

from pilotage.core.process.titles import set_title
from pilotage.core.protocol import wire
from pilotage.core.units import format_duration
from pilotage.executor.connection import CONFIG_VARIABLE, RunnerConfig, frames, python_version
from pilotage.executor.protocol import Bundle, Dismissal, RunnerHello, RunnerReport
from pilotage.executor.runner.child import InterpreterProcess

_LOOK_SECONDS = 0.25
_HOLD_SECONDS = 0.1
"""A bundle is meant to take a fraction of this. After it, the calls that wait go back for other runners."""
_BATCHING_SECONDS = 0.001
_ORDERS = msgspec.msgpack.Decoder(Bundle | Dismissal)
_NOTHING = RunnerReport()


class Runner:
    """Passes messages between the dispatcher and one interpreter at a time."""

    def __init__(self, link: wire.Link, child: InterpreterProcess) -> None:
        self._link, self._socket, self._child = link, link.sockets[0], child
        self._report = RunnerReport()
        self._due = 0.0

    def serve(self) -> None:
        """Until it is dismissed, or the program that it serves is gone."""
        job, attempt, pilot = (os.environ[f"PILOTAGE_{name}"] for name in ("JOB_ID", "ATTEMPT", "PILOT"))
        self._send(RunnerHello(int(job), int(attempt), pilot))
        try:
            while self._link.is_connected() and self._turn():
                pass
        finally:
            self._child.close()

    def _turn(self) -> bool:
        child = self._child
        sources: list[wire.Socket | int] = [*child.pipes] if child.is_busy else [self._socket, *child.pipes]
        left = self._due - time.monotonic()
        wait = left if left > 0 and child.is_busy else _LOOK_SECONDS
        ready = wire.poll([(source, zmq.POLLIN) for source in sources], wait)
        self._report_progress()
        if self._socket in ready:
            try:
                message = b"".join(self._socket.recv_multipart(zmq.NOBLOCK))
            except zmq.Again:  # The connection has broken since, and took its unread messages along.
                return False
            order = _ORDERS.decode(message)
            if isinstance(order, Dismissal):
                return False
            self._child.give(message, len(order.calls))
            self._due = time.monotonic() + _HOLD_SECONDS
        elif self._child.held > 1:
            time.sleep(_BATCHING_SECONDS)  # Waking for each result would cost more than a short call does.
        return True

    def _report_progress(self) -> None:
        child, report = self._child, self._report
        child.collect(report)
        is_late = time.monotonic() >= self._due
        if child.has_died():
            child.account_for_death(report)
            child.close()
            child = self._child = InterpreterProcess()
        elif is_late:
            child.take_back(report, spare=1)
        if (is_late or not child.is_busy) and report != _NOTHING:
            self._send(report)
            self._report = RunnerReport()

    def _send(self, message: RunnerHello | RunnerReport) -> None:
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
    child = InterpreterProcess()  # First, so that it warms up meanwhile.
    Runner(_connect(config), child).serve()


if __name__ == "__main__":
    main()
