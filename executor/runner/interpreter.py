"""The process in which calls run. It has no thread and no socket of ours, so a call may fork."""

import faulthandler
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec

from pilotage.core.pickling import Raised, dumps
from pilotage.executor.protocol import (
    LENGTH,
    Bundle,
    BundledCall,
    CallBegan,
    CallOutcome,
    CallResult,
    Imported,
    Initialized,
    InterpreterEvent,
    Logged,
    WirePickle,
    checked_size,
)
from pilotage.executor.runner.initializer import KeptGlobals
from pilotage.executor.runner.log_forwarding import forward_logs
from pilotage.executor.runner.process_state import ProcessState

_BUNDLES = msgspec.msgpack.Decoder(Bundle)


class Interpreter:
    """Runs the calls of bundles, and tells its runner what happens."""

    def __init__(self, tickets: int, sink: BinaryIO, runner_environ: dict[bytes, bytes]) -> None:
        self._tickets, self._sink, self._pid = tickets, sink, os.getpid()
        self._sending = threading.RLock()  # A call's threads may log.
        self._state, self._globals = ProcessState(runner_environ), KeptGlobals()
        self._is_initialized = False
        forward_logs(lambda record: self._send(Logged(record)))

    def run(self, bundle: Bundle) -> None:
        self._state.adopt(bundle.context)
        if self._is_initialized or bundle.initializer is None or self._initialize(bundle.initializer):
            function: bytes | WirePickle = b""
            for call in bundle.calls:
                if not _may_start(self._tickets):
                    break
                function = call.function or function
                self._report(self._call(function, call))
        self._send(None)  # Only now may the next bundle's tickets be issued.

    def _initialize(self, initializer: bytes | WirePickle) -> bool:
        try:
            self._state.enter_folder()
            with self._globals.recording(initializer) as (function, arguments):
                function(*arguments)
            self._state.keep_folder()
        except BaseException as error:
            self._report(Initialized(Raised.of(error).traceback))
            return False
        self._is_initialized = True
        self._report(Initialized())
        return True

    def _call(self, packed: bytes | WirePickle, call: BundledCall) -> CallResult:
        began = time.perf_counter()
        try:
            self._state.enter_folder()
            # Of two copies of a class the last one counts, and that in a handle or a future may be old.
            (args, kwargs), function = self._globals.unpack_call(call.arguments, packed)
            if call.time_limit is not None:
                self._send(CallBegan(call.time_limit))
            value = checked_size(dumps(function(*args, **kwargs)))
        except BaseException as error:
            return CallResult(CallOutcome.RAISED, time.perf_counter() - began, *Raised.of(error))
        finally:
            self._globals.keep_assignments()
        return CallResult(CallOutcome.RETURNED, time.perf_counter() - began, value)

    def _report(self, event: InterpreterEvent) -> None:
        _flush_output()
        if os.getpid() != self._pid:  # The call forked, and returned twice.
            os._exit(0)
        if files := self._state.new_modules():
            self._send(Imported(files))
        self._send(event)

    def _send(self, event: InterpreterEvent | None) -> None:
        message = b"" if event is None else msgspec.msgpack.encode(event)
        with self._sending:
            self._sink.writelines((LENGTH.pack(len(message)), message))
            self._sink.flush()


def _may_start(tickets: int) -> bool:
    """The runner takes back the tickets of calls that should run elsewhere."""
    try:
        return bool(os.read(tickets, 1))
    except BlockingIOError:
        return False


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _messages(source: BinaryIO) -> Iterator[bytes]:
    while header := source.read(LENGTH.size):
        yield source.read(*LENGTH.unpack(header))


def serve(bundles: int, tickets: int, results: int) -> None:
    """The first message is the runner's own environment, and the rest are bundles."""
    with open(bundles, "rb") as source, open(results, "wb") as sink:
        messages = _messages(source)
        if environ := next(messages, None):
            interpreter = Interpreter(tickets, sink, msgspec.msgpack.decode(environ))
            for message in messages:
                interpreter.run(_BUNDLES.decode(message))


def main() -> None:
    descriptors = [int(word) for word in sys.argv[1:]]
    del sys.argv[1:]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    faulthandler.enable()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    serve(*descriptors)


if __name__ == "__main__":
    main()
