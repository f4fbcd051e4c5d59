"""Which of a job's CPUs and GPUs its steps hold. Each `srun` is a process of its own, so this is a file."""

import errno
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import blake2b

from msgspec import Struct, msgpack

from pilotage.core.reading import read_or_empty
from pilotage.gang.steps.placement import Holding

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class _Steps(Struct):
    """What the file holds."""

    started: int = 0
    held: dict[int, list[Holding]] = {}
    """By the process of each step's `srun`."""


@contextmanager
def reserved(
    folder: bytes, place: Callable[[list[Holding]], list[Holding] | None], overlaps: bool
) -> Iterator[tuple[int, list[Holding]]]:
    """Waits until `place` finds room beside what other steps hold. Yields the step's number and room."""
    path, pause = folder + b"/steps", _FIRST_PAUSE
    while True:
        with _opened(path) as steps:
            if room := place([] if overlaps else [each for held in steps.held.values() for each in held]):
                number, steps.started = steps.started, steps.started + 1
                steps.held[os.getpid()] = [] if overlaps else room
                break
        time.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
    try:
        yield number, room
    finally:
        with _opened(path) as steps:
            steps.held.pop(os.getpid(), None)


@contextmanager
def _opened(path: bytes) -> Iterator[_Steps]:
    with _locked(path):
        text = read_or_empty(path)
        steps = msgpack.decode(text, type=_Steps) if text else _Steps()
        steps.held = {pid: held for pid, held in steps.held.items() if os.path.exists(f"/proc/{pid}/cwd")}
        yield steps
        if (changed := msgpack.encode(steps)) != text:
            with open(path + b".new", "wb") as file:
                file.write(changed)
            os.rename(path + b".new", path)


@contextmanager
def _locked(path: bytes) -> Iterator[None]:
    """Scratch space may have no file locks. The name of a socket is also let go however its holder ends."""
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            try:
                lock.bind(f"\0pilotage-steps-{blake2b(path, digest_size=12).hexdigest()}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                time.sleep(0.002)
        yield
