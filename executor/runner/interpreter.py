"""The process in which calls run. It has no thread and no socket of ours, so a call may fork."""

import faulthandler
import os
import pickle
import sys
import time
from contextlib import suppress

import msgspec

from pilotage.core.pickling import Raised, dumps
from pilotage.executor.protocol import LENGTH, Bundle, CallOutcome, CallResult, checked


def _call(function: bytes, arguments: bytes) -> CallResult:
    began = time.perf_counter()
    try:
        args, kwargs = pickle.loads(arguments)
        value = checked(dumps(pickle.loads(function)(*args, **kwargs)))
    except BaseException as error:
        return CallResult(CallOutcome.RAISED, time.perf_counter() - began, *Raised.of(error))
    return CallResult(CallOutcome.RETURNED, time.perf_counter() - began, value)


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


def serve(bundles: int, tickets: int, results: int) -> None:
    own_path, own_pid, path = list(sys.path), os.getpid(), None
    with open(bundles, "rb") as source, open(results, "wb") as sink:
        while header := source.read(LENGTH.size):
            bundle = msgspec.msgpack.decode(source.read(*LENGTH.unpack(header)), type=Bundle)
            if bundle.path != path:
                path = bundle.path
                sys.path[:] = dict.fromkeys([*map(os.fsdecode, path), *own_path])
            function = b""
            for changed, arguments in bundle.calls:
                if not _may_start(tickets):
                    break
                function = changed or function
                message = msgspec.msgpack.encode(_call(function, arguments))
                _flush_output()
                if os.getpid() != own_pid:  # The call forked, and returned twice.
                    os._exit(0)
                sink.write(LENGTH.pack(len(message)))
                sink.write(message)
                sink.flush()
            sink.write(LENGTH.pack(0))  # Only now may the next bundle's tickets be issued.
            sink.flush()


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
