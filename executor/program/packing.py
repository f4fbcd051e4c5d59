"""Pickles a function or arguments so that large parts are shared, and handles and futures are left open."""

import io
import operator
import pickle
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pickle import PickleBuffer
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

from pilotage.core.pickling import Pickler
from pilotage.executor.program.blobs import Blob, blob_of
from pilotage.executor.protocol import Parcel

_T = TypeVar("_T")
LARGE_BYTES = 2**20
_WORTH_KEEPING_BYTES = 2**12
_NUMBERS = frozenset({int, float, bool, type(None)})


class Package:
    """A `Parcel` as the program holds it, which keeps its blobs alive."""

    def __init__(self, pickles: list[bytes | Blob], buffers: "list[Blob | Packed | FutureValue]") -> None:
        self.pickles, self.buffers = pickles, buffers


Packed: TypeAlias = bytes | Package


class FutureValue:
    """The place of a future in a package. It gets its `value` when the future is done."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future
        self.value: Packed | None = None


class ValueHandle(Generic[_T]):
    """What `Executor.put` returns. A call that is given it gets the value."""

    def __init__(self, value: _T) -> None:
        self.packed, self._kind = pack_for_reuse(value), type(value).__name__

    def __repr__(self) -> str:
        return f"<pilotage handle: {self._kind}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a handle from put() can be passed only to the calls of an Executor")


class _TooLarge(Exception):
    """Ends a pickling that was meant to be small."""


class _SmallFile(list[bytes]):
    """Collects a pickle, unless it turns out to be large."""

    room = LARGE_BYTES

    def write(self, data: bytes) -> None:
        self.room -= memoryview(data).nbytes
        if self.room < 0:
            raise _TooLarge
        self.append(data if type(data) is bytes else bytes(PickleBuffer(data).raw()))


class _PartingPickler(Pickler):
    """Leaves out large buffers, handles and futures, and lists them in `parts`."""

    def __init__(self, file: object) -> None:
        parts: list[object] = []
        places: dict[PickleBuffer, object] = {}

        def is_in_band(buffer: PickleBuffer) -> bool:
            if buffer not in places and buffer.raw().nbytes < LARGE_BYTES:
                return True
            parts.append(places.get(buffer, buffer))
            return False

        self.parts, self._places = parts, places
        super().__init__(file, buffer_callback=is_in_band)

    def reducer_override(self, value: Any) -> Any:
        if not issubclass(type(value), (ValueHandle, Future)):
            return super().reducer_override(value)
        # An unpickler takes any object for an out-of-band buffer, so an empty one holds the value's place.
        self._places[place := PickleBuffer(bytearray())] = value
        return operator.getitem, ((place,), 0)


def pack(value: object, members: Iterable[object] = ()) -> Packed:
    """Those `members` of the value that are large get blobs of their own, so that other calls share them."""
    if small := _if_small(value):
        data, parts = small
        return Package([data], _snapshots(parts)) if parts else data
    pickler, pickles = _PartingPickler(file := io.BytesIO()), list[bytes | Blob]()
    # One pickler writes them all, so objects that they have in common stay one object.
    for each in [*(member for member in members if not _if_small(member)), value]:
        pickler.dump(each)
        pickles.append(_shared_if_over(LARGE_BYTES, file.getvalue()))
        file.seek(0)
        file.truncate()
    return Package(pickles, _snapshots(pickler.parts))


def pack_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> Packed:
    members = *args, *kwargs.values()
    if _NUMBERS.issuperset(map(type, members)):  # This is several times quicker.
        return pickle.dumps((args, kwargs))
    return pack((args, kwargs), members)


def pack_for_reuse(value: object) -> Packed:
    """For a value that many calls take, so that even a small one travels only once."""
    packed = pack(value)
    package = Package([packed], []) if isinstance(packed, bytes) else packed
    package.pickles = [_shared_if_over(_WORTH_KEEPING_BYTES, each) for each in package.pickles]
    return package


def from_pickle(data: bytes) -> Packed:
    return data if len(data) < LARGE_BYTES else Package([blob_of(memoryview(data))], [])


def open_places(packed: Blob | Packed | FutureValue) -> Iterator[FutureValue]:
    """The futures in it whose values have yet to be filled in."""
    if isinstance(packed, Package):
        for part in packed.buffers:
            yield from open_places(part)
    elif isinstance(packed, FutureValue) and packed.value is None:
        yield packed


def for_sending(packed: Packed, blobs: dict[int, Blob]) -> bytes | Parcel:
    """Adds the blobs that it names to `blobs`."""

    def named(part: Blob | Packed | FutureValue) -> Any:
        if isinstance(part, Blob):
            blobs[part.number] = part
            return part.number
        value = part.value if isinstance(part, FutureValue) else part
        assert value is not None
        return for_sending(value, blobs)

    if isinstance(packed, bytes):
        return packed
    return Parcel([*map(named, packed.pickles)], [*map(named, packed.buffers)])


def _if_small(value: object) -> tuple[bytes, list[object]] | None:
    with suppress(_TooLarge):
        (pickler := _PartingPickler(file := _SmallFile())).dump(value)
        return b"".join(file), pickler.parts
    return None


def _shared_if_over(size: int, data: bytes | Blob) -> bytes | Blob:
    return blob_of(memoryview(data)) if isinstance(data, bytes) and len(data) >= size else data


def _snapshots(parts: list[object]) -> list[Blob | Packed | FutureValue]:
    def snapshot(part: Any) -> Blob | Packed | FutureValue:
        if isinstance(part, ValueHandle):
            return part.packed
        return FutureValue(part) if isinstance(part, Future) else blob_of(part.raw())

    return [*map(snapshot, parts)]
