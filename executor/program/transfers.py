"""Sends blobs to the runners that ask, and has their copies deleted once no call can need them."""

import weakref
from collections import defaultdict, deque

from pilotage.executor.program.calls import ConnectedRunner
from pilotage.executor.protocol import BlobCopies, BlobPiece, BlobWanted, PieceWanted

_PIECE_BYTES = 2**22
_COPIES_TO_TRY = 4


class BlobTransfers:
    """Knows which runner has a file for which blob."""

    def __init__(self) -> None:
        self._copies: dict[int, dict[ConnectedRunner, bytes]] = {}
        self._freed: deque[int] = deque()
        """Any thread appends, as it drops a blob."""

    def answer(self, runner: ConnectedRunner, request: BlobWanted | PieceWanted) -> BlobCopies | BlobPiece:
        blob = runner.blobs[request.blob]
        if isinstance(request, PieceWanted):
            return BlobPiece(memoryview(blob.read(request.offset, _PIECE_BYTES)))
        if blob.number not in self._copies:
            weakref.finalize(blob, self._freed.append, blob.number).atexit = False
        copies = self._copies.setdefault(blob.number, {})
        near = [path for other, path in copies.items() if other.pilot == runner.pilot and other is not runner]
        copies[runner] = request.path
        return BlobCopies(near[:_COPIES_TO_TRY])

    def forget(self, runner: ConnectedRunner) -> None:
        for copies in self._copies.values():
            copies.pop(runner, None)

    def take_freed(self) -> dict[ConnectedRunner, list[int]]:
        freed = defaultdict(list)
        while self._freed:
            for runner in self._copies.pop(blob := self._freed.popleft()):
                freed[runner].append(blob)
        return freed
