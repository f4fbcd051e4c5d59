"""Calls that have futures among their arguments, until those are done."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from pilotage.executor.program.calls import CallFuture, SubmittedCall
from pilotage.executor.program.packing import FutureArgument, Packed, pack, pending_futures


class BlockedCalls:
    """Queues a call when its futures have results, and ends it when one of them fails or is cancelled.

    Each change is posted to the dispatcher's thread, so a failure goes down a chain with no recursion.
    """

    def __init__(self, post: Callable[[Callable[[], object]], None]) -> None:
        self._post = post
        self._calls: dict[int, tuple[SubmittedCall, dict[int, FutureArgument]]] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, call: SubmittedCall, awaited: list[FutureArgument]) -> None:
        self._calls[call.number] = call, dict(enumerate(awaited))

    def follow(self, call: SubmittedCall, awaited: list[FutureArgument]) -> None:
        """Futures keep their callbacks for ever, so these hold the call's number and not its data."""
        call.future.add_done_callback(partial(self._on_call_done, call.number))
        for index, argument in enumerate(awaited):
            if isinstance(argument.future, CallFuture):
                argument.future.is_awaited = True
            argument.future.add_done_callback(partial(self._on_argument_done, call.number, index))

    def take_all(self) -> list[SubmittedCall]:
        return [self._calls.pop(number)[0] for number in list(self._calls)]

    def _on_call_done(self, number: int, future: Future[Any]) -> None:
        if future.cancelled():
            self._post(partial(self._drop, number, None))

    def _on_argument_done(self, number: int, index: int, future: Future[Any]) -> None:
        if future.cancelled() or future.exception() is not None:
            self._post(partial(self._drop, number, None if future.cancelled() else future.exception()))
            return
        try:
            value = (future.packed if isinstance(future, CallFuture) else None) or pack(future.result())
            if any(pending_futures(value)):
                raise TypeError("a future among the arguments has a future in its result")
        except Exception as error:
            self._post(partial(self._drop, number, error))
        else:
            self._post(partial(self._fill, number, index, value))

    def _fill(self, number: int, index: int, value: Packed) -> None:
        if number in self._calls:
            call, awaited = self._calls[number]
            awaited.pop(index).value = value
            if not awaited:
                call.future.queue.waiting.append(call)
                del self._calls[number]

    def _drop(self, number: int, error: BaseException | None) -> None:
        """With no error, the call is cancelled."""
        if number in self._calls:
            call, _ = self._calls.pop(number)
            if error is None:
                call.future.cancel()
                call.claim()
            else:
                call.fail(error)
