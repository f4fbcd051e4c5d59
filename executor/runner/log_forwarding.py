"""Sends what calls log to the program."""

import functools
import logging
import os
import pickle
from collections.abc import Callable
from typing import Any

_PLAIN = (str, int, float, bool, bytes, type(None))
_FORMATTER = logging.Formatter()


class _Forwarder(logging.Handler):
    """Sends each record as plain values, since the program may lack the classes of the others."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {
                name: value if type(value) in _PLAIN else str(value) for name, value in vars(record).items()
            }
            fields |= {"msg": record.getMessage(), "args": None, "exc_info": None}
            if record.exc_info:
                fields["exc_text"] = _FORMATTER.formatException(record.exc_info)
            self._send(pickle.dumps(fields))
        except Exception:
            self.handleError(record)


def forward_logs(send: Callable[[bytes], None]) -> None:
    """Forwarding stops when a call uses `basicConfig`, and in a forked child, which must not use the pipe."""
    logging.root.addHandler(forwarder := _Forwarder(send))
    stop, configure = functools.partial(logging.root.removeHandler, forwarder), logging.basicConfig
    os.register_at_fork(after_in_child=stop)

    # Unwrapped, basicConfig would see the forwarder and silently do nothing.
    @functools.wraps(configure)
    def configure_instead(**options: Any) -> None:
        stop()
        configure(**options)

    logging.basicConfig = configure_instead
