"""Functions, values and exceptions as bytes, and back. The matcher never imports this."""

import functools
import hashlib
import io
import linecache
import marshal
import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cloudpickle

from pilotage.core.errors import CallError

_CACHED_FUNCTION = type(functools.cache(int))
_REBUILDERS = (__name__, cloudpickle.Pickler.__module__)
"""The modules of the functions that rebuild others. They go by name."""
_KEPT_CACHES = 32
_caches: dict[bytes, object] = {}
_is_defined_here: WeakKeyDictionary[type, bool] = WeakKeyDictionary()
"""For each class that has travelled by value, whether it left this process before it ever arrived."""
namespaces: ContextVar[list[dict[str, Any]]] = ContextVar("namespaces")
"""While it is set, unpickling adds to it the globals of each function that came by value."""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Adds to cloudpickle: code keeps its file and source, and `functools` caches can travel."""

    names_caches = True

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and value.__module__ in _REBUILDERS:  # Finding that out is slow.
            return NotImplemented
        if kind is CodeType:
            return _code, _code_parts(value, value.co_filename)
        if kind is functools.cached_property:  # It holds a lock in Python 3.11.
            return kind, (value.func,), {"attrname": value.attrname}
        if kind is _CACHED_FUNCTION and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters(), self._cache_name(value))
        reduced = super().reducer_override(value)
        if kind is FunctionType and reduced is not NotImplemented:
            return _function, reduced[:2], *reduced[2:]
        if issubclass(kind, type) and reduced is not NotImplemented and reduced[2:]:
            _is_defined_here.setdefault(value, True)
            make, arguments, state, _, _, set_state = reduced
            return make, arguments, (set_state, state), None, None, _fill_class
        return reduced

    def _cache_name(self, function: object) -> bytes:
        """It changes with the function and all that it uses, so a kept cache is never out of date."""
        if not self.names_caches:
            return b""
        digest = hashlib.sha256(b"%d" % id(function))
        pickler = Pickler(file := io.BytesIO(), buffer_callback=lambda buffer: digest.update(buffer.raw()))
        pickler.names_caches = False
        try:
            pickler.dump(function)
        except TypeError:  # It holds what only a subclass can pickle, so its cache is not kept.
            return b""
        digest.update(file.getbuffer())
        return digest.digest()


def dumps(value: object, pickler: type[Pickler] = Pickler) -> bytes:
    """`pickle.loads` reads it."""
    pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class RemoteTraceback(Exception):
    """The `__cause__` of a call's exception, which shows where it was raised."""

    def __str__(self) -> str:
        return f"\n{self.args[0].rstrip()}"


class Raised(NamedTuple):
    """An exception on its way to another process. With no `pickle`, the `summary` says what went wrong."""

    pickle: bytes
    traceback: str
    summary: str

    @classmethod
    def of(cls, error: BaseException, pickler: type[Pickler] = Pickler) -> "Raised":
        """The frame that caught it is left out of the traceback."""
        below = error.__traceback__ and error.__traceback__.tb_next
        text = _encodable("".join(traceback.format_exception(type(error), error, below)))
        summary = _encodable("".join(traceback.format_exception_only(error))).strip()
        try:
            return cls(_pickled_error(error, pickler), text, summary)
        except Exception as why:
            return cls(b"", text, f"the call raised {summary}, which has no pickle: {why!r}")

    def error(self) -> BaseException:
        """The exception itself, or a `CallError` if it cannot be rebuilt here."""
        try:
            error: BaseException = pickle.loads(self.pickle) if self.pickle else CallError(self.summary)
            if not isinstance(error, BaseException):
                raise TypeError(f"it became {type(error).__name__}")
        except Exception as why:
            error = CallError(f"the call raised {self.summary}, which cannot be unpickled here: {why!r}")
        if self.traceback:
            error.__cause__ = RemoteTraceback(self.traceback)
        return error


class _WithoutInit:
    """Pickles an exception so that it is rebuilt with no call to its `__init__`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        kind = type(self._error)
        return kind.__new__, (kind,), {**vars(self._error), "args": self._error.args}


def _pickled_error(error: BaseException, pickler: type[Pickler]) -> bytes:
    """Pickle calls an exception's class with its `args`, which many an `__init__` does not take."""
    data = dumps(error, pickler)
    with suppress(Exception):  # The caller then meets the same trouble, and reports it.
        try:
            pickle.loads(data)
        except TypeError:
            data = dumps(_WithoutInit(error), pickler)
    return data


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(1024)
def _code_parts(code: CodeType, filename: str) -> tuple[bytes, list[str]]:
    """The source goes along, since a notebook's cell is in no file. Equal code may have another file."""
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    # Newer versions of Python keep what was typed at the prompt apart from files.
    typed: Callable[[CodeType], list[str]] = getattr(linecache, "_getlines_from_code", lambda code: [])
    return marshal.dumps(code), (linecache.getlines(filename) or typed(code))[code.co_firstlineno - 1 : last]


def _code(marshalled: bytes, source: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    start = code.co_firstlineno - 1
    if source and (known := linecache.getlines(code.co_filename))[start : start + len(source)] != source:
        lines = known + ["\n"] * (start - len(known))
        lines[start : start + len(source)] = source
        linecache.cache[code.co_filename] = 0, None, lines, code.co_filename
    return code


def _function(make: Callable[..., FunctionType], arguments: tuple[object, ...]) -> FunctionType:
    function = make(*arguments)
    namespaces.get([]).append(function.__globals__)
    return function


def _fill_class(kind: type, filling: tuple[Callable[[type, object], object], object]) -> None:
    """Cloudpickle alone gives a class that comes back the methods of its copy, with their old globals."""
    if not _is_defined_here.setdefault(kind, False):
        set_state, state = filling
        set_state(kind, state)


def _is_importable(function: Any) -> bool:
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    if any(f"{function.__module__}.".startswith(f"{name}.") for name in by_value):
        return False
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError):
        return False
    return True


def _cached(function: Callable[..., object], parameters: dict[str, Any], name: bytes) -> object:
    """A process keeps the latest caches, so that what one call has loaded serves the next."""
    cached = _caches.pop(name, None) or functools.lru_cache(**parameters)(function)
    if name:
        _caches[name] = cached
    if len(_caches) > _KEPT_CACHES:
        del _caches[next(iter(_caches))]
    return cached
