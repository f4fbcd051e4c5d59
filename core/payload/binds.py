"""A path of the node that is shown in a container."""

import os
import re
from typing import NamedTuple

BIND_SYNTAX = re.compile(rb"[^:]+(?::/[^:]*(?::r[ow])?)?")


class Bind(NamedTuple):
    """The path `source`, seen at `place` in the container."""

    source: bytes
    place: bytes
    read_only: bool = False

    @classmethod
    def parse(cls, text: bytes) -> "Bind":
        """From Apptainer's SOURCE[:PLACE[:ro|rw]], the form in which a job's binds are stored and sent."""
        source, *rest = text.split(b":")
        return cls(source, os.path.normpath(rest[0] if rest else source), rest[1:] == [b"ro"])

    def flag(self) -> bytes:
        if not re.search(rb'[,:"\\\n]|^\s|\s$', self.source + self.place):
            return b"--bind=%s:%s%s" % (self.source, self.place, b":ro" * self.read_only)
        source, place = (path.replace(b'"', b'""') for path in (self.source, self.place))
        return b'--mount=type=bind,"src=%s","dst=%s"%s' % (source, place, b",ro" * self.read_only)
