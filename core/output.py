"""Where a worker puts what a payload prints. The pool is handed a sink and knows no more of it."""

from typing import Protocol

STDOUT, STDERR = "stdout", "stderr"


def stream_name(kind: str, container: str | None) -> str:
    """`STDOUT` or `STDERR`, of the job itself or of one container of its pod."""
    return kind if container is None else f"{kind}:{container}"


class OutputWriter(Protocol):
    """One attempt's output. Opened in the worker, at the first byte."""

    def write(self, stream: str, data: bytes) -> None:
        """Keep all of `data`, or raise OSError and keep none of it, so that the call can be repeated."""

    def close(self) -> int | None:
        """Make it visible to readers, and return a receipt for the result. May raise OSError."""


class OutputSink(Protocol):
    """Pickled once for the workers, so its module should be cheap to import."""

    def open(self, job: int, attempt: int, member: int, batch: int) -> OutputWriter: ...
