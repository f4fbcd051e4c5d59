"""`Executor`: Python calls on pilots, behind the standard library's interface."""

import concurrent.futures
import copy
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.pickling import dumps
from pilotage.embedded import EmbeddedRun
from pilotage.executor.program.calls import SubmittedCall
from pilotage.executor.program.engine import Engine
from pilotage.executor.protocol import checked
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.options.values import unknown
from pilotage.inputs.settings import load_settings

_P = ParamSpec("_P")
_T = TypeVar("_T")
_CALL_OPTIONS = ("cpus", "mem", "gpus", "resource", "tag", "env", "cwd", "setup", "priority")
_SETTINGS_OF_A_CLIENT = (
    "host",
    "idle_timeout",
    "matcher_timeout",
    "max_reschedules",
    "launch_timeout",
    "request_timeout",
    "start_timeout",
)
_FROM_THE_STANDARD_LIBRARY = {
    "max_workers": "write cpus=N",
    "initializer": "keep what calls share in a module that they import, or use with_options(setup=...)",
}
_IDLE_WHEN_SHARED, _IDLE_WHEN_EMBEDDED = 10.0, 600.0
_numbers = itertools.count()


class _Function(NamedTuple):
    """A pickled function, with the `kind` of its calls."""

    kind: object
    pickle: bytes


class _EngineReference:
    """An executor and its views share one. When it is collected, their engine closes."""


class Executor(concurrent.futures.Executor):
    """Starts a matcher and pilots of its own, unless `dir` names the folder of a running matcher.

    `cpus` is what each pilot offers, or with `dir` the most that calls of the same needs use at once.
    `settings` are those of `pilotage run`, spelt with `_`.
    """

    def __init__(
        self, cpus: float | None = None, *, dir: str | os.PathLike[str] | None = None, **settings: object
    ) -> None:
        for key in settings.keys() & _FROM_THE_STANDARD_LIBRARY.keys():
            raise InputError(f"there is no {key} here: {_FROM_THE_STANDARD_LIBRARY[key]}")
        chosen = load_settings({"cpus": cpus, **settings})
        if chosen.cpus == 0:
            raise InputError("cpus: with none, no call could run")
        self._options = job_options({}, chosen)
        idle = chosen.idle_timeout
        if dir is None:
            run = EmbeddedRun(chosen)
            try:
                client = Client(run.folder, run.settings)
                self._engine = Engine(client, run, None, _IDLE_WHEN_EMBEDDED if idle is None else idle)
            except BaseException:
                run.close()
                raise
        else:
            if foreign := [key for key in settings if key not in _SETTINGS_OF_A_CLIENT]:
                raise InputError(f"{foreign[0]} is for an executor's own pilots, and with dir= it has none")
            client = Client(dir, chosen)
            client.channel.require_matcher()
            limit = None if cpus is None else chosen.cpus
            self._engine = Engine(client, None, limit, _IDLE_WHEN_SHARED if idle is None else idle)
        self._queue = self._engine.queue(self._options)
        self._reference = _EngineReference()
        weakref.finalize(self._reference, self._engine.close).atexit = False

    @property
    def dir(self) -> Path:
        """The state folder, for `pilotage status --dir`."""
        return self._engine.client.dir

    def with_options(self, **options: object) -> Self:
        """A view of this executor whose calls ask for `cpus`, `mem`, `gpus` and the like."""
        for key in options:
            if key not in _CALL_OPTIONS:
                raise InputError(unknown("option for a call", key, _CALL_OPTIONS))
        view = copy.copy(self)
        view._options = self._options.updated(options)
        view._queue = self._engine.queue(view._options)
        return view

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """The function and its arguments are pickled now. If they cannot be, the future has the error."""
        try:
            function = fn if isinstance(fn, _Function) else _pickled(fn)
            call = SubmittedCall(next(_numbers), *function, checked(dumps((args, kwargs))))
        except Exception as error:
            self._engine.accept(self._queue, None)
            failed: Future[_T] = Future()
            failed.set_exception(error)
            return failed
        self._engine.accept(self._queue, call)
        return call.future

    def map(self, fn: Callable[..., _T], *iterables: Iterable[Any], **options: Any) -> Iterator[_T]:
        """As in the standard library. `chunksize` is not needed: quick calls are bundled anyway."""
        function: Any = fn
        with suppress(Exception):  # Then each future has the error.
            function = _pickled(fn)
        return super().map(function, *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._engine.close(cancel=cancel_futures)
        if wait:
            self._engine.join()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Waits for every call, except on Ctrl-C, which ends them."""
        self._engine.close(abort=isinstance(error, KeyboardInterrupt))
        self._engine.join()


def _pickled(function: Callable[..., object]) -> _Function:
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    kind = getattr(inner, "__code__", None) or getattr(inner, "__qualname__", type(inner))
    return _Function(kind, checked(dumps(function)))
