"""Makes a call that may hang in a thread, so that the caller does not hang with it."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")


class BackgroundCall(Protocol[T]):
    """What a loop uses of `Background`."""

    value: T | None
    error: Exception | None

    def is_done(self, wait: float | None = 0.0) -> bool: ...


class InBackground(Protocol):
    """`Background` itself, or the simulator's stand-in for it."""

    def __call__(self, call: Callable[[], T], /) -> BackgroundCall[T]: ...


class Background(Generic[T]):
    """One call, in a thread that never keeps the process from ending."""

    value: T | None = None
    error: Exception | None = None

    def __init__(self, call: Callable[[], T]) -> None:
        self._thread = threading.Thread(target=self._run, args=(call,), daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:  # The user's limit on processes counts threads too.
            self.error = OSError(str(error))

    def is_done(self, wait: float | None = 0.0) -> bool:
        if self._thread.is_alive():
            self._thread.join(wait)
        return not self._thread.is_alive()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self.value = call()
        except Exception as error:
            self.error = error
