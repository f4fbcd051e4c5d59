"""A call, and how its result reaches its future."""

import pickle
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from pilotage.core.errors import PilotageError
from pilotage.executor.protocol import CallOutcome, CallResult


class CallError(PilotageError):
    """A call has no result of its own: it crashed, could not run, or its exception could not travel."""


class RemoteTraceback(Exception):
    """The `__cause__` of a call's exception, which shows where it was raised."""

    def __str__(self) -> str:
        return f"\n{self.args[0].rstrip()}"


class SubmittedCall:
    """One submitted call, with its future."""

    __slots__ = ("arguments", "function", "future", "is_claimed", "kind", "losses", "number")

    def __init__(self, number: int, kind: object, function: bytes, arguments: bytes) -> None:
        self.number, self.function, self.arguments = number, function, arguments
        self.kind = kind
        """Calls of one kind are expected to take about as long as each other."""
        self.future: Future[Any] = Future()
        self.is_claimed = False
        self.losses = 0

    def claim(self) -> bool:
        """Past cancelling from now on. False if it was cancelled, and must be dropped."""
        self.is_claimed = self.is_claimed or self.future.set_running_or_notify_cancel()
        return self.is_claimed

    def settle(self, result: CallResult) -> None:
        try:
            value = (
                CallError(result.problem)
                if result.outcome is CallOutcome.FAILED
                else pickle.loads(result.value)
            )
        except Exception as why:
            what = f"raised {result.problem}" if result.problem else "returned a value"
            value = CallError(f"the call {what}, which cannot be unpickled here: {why!r}")
        else:
            if result.outcome is CallOutcome.RETURNED:
                self.future.set_result(value)
                return
        if result.traceback:
            value.__cause__ = RemoteTraceback(result.traceback)
        self.fail(value)

    def fail(self, error: BaseException) -> None:
        if self.claim():
            with suppress(InvalidStateError):
                self.future.set_exception(error)
