"""Writing to a stream that other processes may share."""

import os
import select


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Another process that shares the stream made it non-blocking.
            select.select([], [descriptor], [])
