"""Lets calls see the globals that the initializer has set.

A function of `__main__` comes with a copy of its globals as they are in the program, where the initializer
never ran. So each copy is given what the initializer assigned or changed.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import inf
from pickle import PickleBuffer
from types import FunctionType, ModuleType
from typing import Any

from pilotage.core import pickling
from pilotage.executor.protocol import WirePickle
from pilotage.executor.runner.unpacking import unpack

_Namespace = dict[str, Any]


class KeptGlobals:
    """The globals that the initializer has set, and the attributes of classes of `__main__`."""

    def __init__(self) -> None:
        self._of_modules: dict[str | None, _Namespace] = {}
        self._of_classes: dict[type, _Namespace] = {}
        self._given: list[tuple[_Namespace, _Namespace]] = []
        """The globals of the running call's functions, each with the kept values that it was given."""

    @contextmanager
    def recording(self, initializer: bytes | WirePickle) -> Iterator[Any]:
        """Yield the unpickled initializer and its arguments, and keep the globals that the block changes."""
        (unpacked,), namespaces = _unpack_all(initializer)
        values = [value for namespace in namespaces for value in namespace.values()]
        classes = {value for value in values if isinstance(value, type) and value.__module__ == "__main__"}
        of_modules = [(namespace, _Baseline(namespace)) for namespace in namespaces]
        of_classes = {each: _Baseline(vars(each)) for each in classes}
        yield unpacked
        for namespace, baseline in of_modules:
            self._of_modules.setdefault(namespace.get("__name__"), {}).update(baseline.changes())
        self._of_classes = {each: baseline.changes() for each, baseline in of_classes.items()}

    def unpack_call(self, *packed: bytes | WirePickle) -> list[Any]:
        """Unpickle a call's function and arguments, and give their globals what is kept."""
        if not self._of_modules:
            return [*map(unpack, packed)]
        values, namespaces = _unpack_all(*packed)
        for namespace in namespaces:
            namespace.update(kept := self._of_modules.get(namespace.get("__name__"), {}))
            self._given.append((namespace, dict(kept)))
        for each, attributes in self._of_classes.items():
            for name, value in attributes.items():
                setattr(each, name, value)
        return values

    def keep_assignments(self) -> None:
        """After a call: keep the new values that it has assigned to the kept names."""
        if not self._given:
            return
        for namespace, given in self._given:
            for name, value in given.items():
                if namespace.get(name, value) is not value:
                    self._of_modules[namespace.get("__name__")][name] = namespace[name]
        for each, attributes in self._of_classes.items():
            attributes.update({name: vars(each).get(name) for name in attributes})
        self._given.clear()


class _Baseline:
    """A namespace as it was, to tell what has been assigned or changed in place since."""

    def __init__(self, namespace: Mapping[str, object]) -> None:
        self._namespace = namespace
        self._before = {name: (value, _Digest().of(value)) for name, value in namespace.items()}

    def changes(self) -> _Namespace:
        return {name: value for name, value in self._namespace.items() if self._has_changed(name, value)}

    def _has_changed(self, name: str, value: object) -> bool:
        if name.startswith("__"):  # These are Python's own.
            return False
        if name not in self._before:
            return True
        before, (size, digest) = self._before[name]
        return value is not before or _Digest(size).of(value) != (size, digest)


class _Digest:
    """The size and hash of a value's pickle. It stops at `most` bytes, since a loaded model may be huge."""

    def __init__(self, most: float = inf) -> None:
        self._most, self._size, self._hash = most, 0, hashlib.sha256()

    def of(self, value: object) -> tuple[int, bytes]:
        # The pickle of these holds the globals that they use, so it would change when those do.
        if isinstance(value, FunctionType | ModuleType | type) or hasattr(type(value), "cache_info"):
            return 0, b""
        try:
            pickling.Pickler(self).dump(value)
        except Exception:
            return 0, b""
        return self._size, self._hash.digest()

    def write(self, data: bytes) -> None:
        self._size += (view := PickleBuffer(data).raw()).nbytes
        if self._size > self._most:
            raise OverflowError
        self._hash.update(view)


def _unpack_all(*packed: bytes | WirePickle) -> tuple[list[Any], list[_Namespace]]:
    """The values, and the globals of their functions."""
    token = pickling.namespaces.set(found := list[_Namespace]())
    try:
        return [*map(unpack, packed)], [*{id(namespace): namespace for namespace in found}.values()]
    finally:
        pickling.namespaces.reset(token)
