"""Passes what calls print and log on to the program's own streams and loggers."""

import codecs
import logging
import pickle
import sys
from contextlib import suppress

from pilotage.executor.protocol import RunnerReport


class OutputRelay:
    """It has a decoder for each stream, since a report may end inside a character."""

    def __init__(self) -> None:
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]

    def pass_on(self, report: RunnerReport) -> None:
        for stream, decoder, data in zip(
            (sys.stdout, sys.stderr), self._decoders, (report.stdout, report.stderr), strict=True
        ):
            if data:
                with suppress(OSError, ValueError, AttributeError):
                    stream.write(decoder.decode(data))
                    stream.flush()
        for data in report.log_records:
            record = logging.makeLogRecord(pickle.loads(data))
            if record.levelno > logging.root.manager.disable:
                with suppress(Exception):  # A handler's fault must not break the executor.
                    logging.getLogger(record.name).handle(record)
