"""Pickles a call's function or arguments.

Most become plain bytes. One that holds large data, a handle or a future becomes a `SplitPickle`, which keeps
those parts outside the pickle. So calls can share the data, and a future's result can be filled in later.
"""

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
from pilotage.executor.protocol import WirePickle

_T = TypeVar("_T")
LARGE_BYTES = 2**20
_REUSED_BLOB_BYTES = 2**12
_NUMBERS = frozenset({int, float, bool, type(None)})


class SplitPickle:
    """Pickles, with the parts that were left out of them. It keeps its blobs alive."""

    def __init__(self, pickles: list[bytes | Blob], buffers: "list[Blob | Packed | FutureArgument]") -> None:
        self.pickles, self.buffers = pickles, buffers


Packed: TypeAlias = bytes | SplitPickle


class FutureArgument:
    """A future among the parts of a `SplitPickle`. It gets its `value` when the future is done."""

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


class _SplittingPickler(Pickler):
    """Leaves out large buffers, handles and futures, and lists them in `parts`."""

    def __init__(self, file: object) -> None:
        parts: list[object] = []
        placeholders: dict[PickleBuffer, object] = {}

        def is_in_band(buffer: PickleBuffer) -> bool:
            if buffer not in placeholders and buffer.raw().nbytes < LARGE_BYTES:
                return True
            parts.append(placeholders.get(buffer, buffer))
            return False

        self.parts, self._placeholders = parts, placeholders
        super().__init__(file, buffer_callback=is_in_band)

    def reducer_override(self, value: Any) -> Any:
        if not issubclass(type(value), (ValueHandle, Future)):
            return super().reducer_override(value)
        # An unpickler takes any object for an out-of-band buffer, so an empty one holds the value's place.
        self._placeholders[placeholder := PickleBuffer(bytearray())] = value
        return operator.getitem, ((placeholder,), 0)


def pack(value: object, members: Iterable[object] = ()) -> Packed:
    """Those `members` of the value that are large get blobs of their own, so that other calls share them."""
    if small := _if_small(value):
        data, parts = small
        return SplitPickle([data], _packed_parts(parts)) if parts else data
    pickler, pickles = _SplittingPickler(file := io.BytesIO()), list[bytes | Blob]()
    # One pickler writes them all, so objects that they have in common stay one object.
    for each in [*(member for member in members if not _if_small(member)), value]:
        pickler.dump(each)
        pickles.append(_shared_if_over(LARGE_BYTES, file.getvalue()))
        file.seek(0)
        file.truncate()
    return SplitPickle(pickles, _packed_parts(pickler.parts))


def pack_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> Packed:
    members = *args, *kwargs.values()
    if _NUMBERS.issuperset(map(type, members)):  # This is several times quicker.
        return pickle.dumps((args, kwargs))
    return pack((args, kwargs), members)


def pack_for_reuse(value: object) -> Packed:
    """For a value that many calls take, so that even a small one travels only once."""
    packed = pack(value)
    split = SplitPickle([packed], []) if isinstance(packed, bytes) else packed
    split.pickles = [_shared_if_over(_REUSED_BLOB_BYTES, each) for each in split.pickles]
    return split


def from_pickle(data: bytes) -> Packed:
    """For a result that is passed on to other calls, without pickling it again."""
    return data if len(data) < LARGE_BYTES else SplitPickle([blob_of(memoryview(data))], [])


def pending_futures(packed: Blob | Packed | FutureArgument) -> Iterator[FutureArgument]:
    """The futures in it whose values have yet to be filled in."""
    if isinstance(packed, SplitPickle):
        for part in packed.buffers:
            yield from pending_futures(part)
    elif isinstance(packed, FutureArgument) and packed.value is None:
        yield packed


def for_sending(packed: Packed, blobs: dict[int, Blob]) -> bytes | WirePickle:
    """Replaces each blob with its number, and adds it to `blobs`."""

    def sendable(part: Blob | Packed | FutureArgument) -> Any:
        if isinstance(part, Blob):
            blobs[part.number] = part
            return part.number
        value = part.value if isinstance(part, FutureArgument) else part
        assert value is not None
        return for_sending(value, blobs)

    if isinstance(packed, bytes):
        return packed
    return WirePickle([*map(sendable, packed.pickles)], [*map(sendable, packed.buffers)])


def _if_small(value: object) -> tuple[bytes, list[object]] | None:
    """The pickle and the parts left out of it, or None if the pickle is large."""
    with suppress(_TooLarge):
        (pickler := _SplittingPickler(file := _SmallFile())).dump(value)
        return b"".join(file), pickler.parts
    return None


def _shared_if_over(size: int, data: bytes | Blob) -> bytes | Blob:
    return blob_of(memoryview(data)) if isinstance(data, bytes) and len(data) >= size else data


def _packed_parts(parts: list[object]) -> list[Blob | Packed | FutureArgument]:
    def packed_part(part: Any) -> Blob | Packed | FutureArgument:
        if isinstance(part, ValueHandle):
            return part.packed
        return FutureArgument(part) if isinstance(part, Future) else blob_of(part.raw())

    return [*map(packed_part, parts)]
