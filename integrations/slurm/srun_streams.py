"""The streams of an `srun` outside a job. Its job may run on any node, so they pass through files."""

import os
import shlex
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from shutil import copyfileobj

from pilotage.core.process.signals import start_without_signals

_PIECE_BYTES, _PIECES_AHEAD = 2**20, 8
# The job's side of stdin. Each piece is a file that appears whole, and an empty one is the end.
_READ_PIECES = """< <(cd %s && for ((n = 0; ; n++)); do
    until [ -e $n ]; do sleep 0.1 || exit; done
    [ -s $n ] && cat $n && rm $n || exit
done 2>/dev/null)"""


class SrunStreams:
    """Copies this process's stdin into `folder`, and the job's stdout and stderr out of it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._passed = {1: 0, 2: 0}
        self._may_write = threading.Lock()
        self._has_input = sys.stdin is not None and not os.path.samestat(os.fstat(0), os.stat(os.devnull))
        self.input_redirection = _READ_PIECES % shlex.quote(str(folder)) if self._has_input else ""

    def pattern_for(self, descriptor: int) -> bytes:
        return os.fsencode(self._output(descriptor)).replace(b"%", b"%%")

    def start_input(self) -> None:
        if self._has_input:
            start_without_signals(threading.Thread(target=self._pass_input, daemon=True))

    def stop_input(self) -> None:
        """A piece that was written while the folder is being deleted would keep the folder there."""
        self._may_write.acquire()

    def pass_output(self) -> None:
        for descriptor, start in self._passed.items():
            # NFS shows what another node has added only to a file that is opened anew.
            with suppress(FileNotFoundError), self._output(descriptor).open("rb") as file:
                file.seek(start)
                with open(descriptor, "wb", closefd=False) as stream:
                    copyfileobj(file, stream)
                self._passed[descriptor] = file.tell()

    def _output(self, descriptor: int) -> Path:
        return self._folder / f"output-{descriptor}"

    def _pass_input(self) -> None:
        for number in count():
            while (self._folder / str(number - _PIECES_AHEAD)).exists():
                time.sleep(0.02)
            try:
                piece = os.read(0, _PIECE_BYTES)
            except OSError:  # A process in the background may not read its terminal.
                piece = b""
            with self._may_write:
                (draft := self._folder / "draft").write_bytes(piece)
                draft.rename(self._folder / str(number))
            if not piece:
                return
