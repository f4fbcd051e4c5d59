"""Slurm's patterns for the names of a job's files, such as `slurm-%A_%a.out`."""

import re
from typing import NamedTuple

from pilotage.core.model.batch_job import BatchJob
from pilotage.core.model.spec import Blanks

_SYMBOL = re.compile(rb"%(?:%|([0-9]*)([AaJjNnstux])|([0-9]+))")
_NO_INDEX = 2**32 - 2
_WIDEST = 10


class JobNames(NamedTuple):
    """What the symbols of a pattern stand for. The IDs are Slurm's style."""

    job: int
    name: bytes
    user: bytes
    array: int | None = None
    array_index: int | None = None
    node: bytes = b""
    """Its short host name."""
    node_number: int = 0
    step: int | None = None
    """None for the script itself."""
    task: int = 0

    @classmethod
    def of(cls, batch_job: BatchJob, blanks: Blanks) -> "JobNames":
        job, array = blanks.id_base + blanks.job, blanks.array_id or None
        return cls(job, batch_job.name, batch_job.user, array, blanks.index, blanks.node)


def expand_pattern(pattern: bytes, names: JobNames) -> bytes:
    """A backslash anywhere switches all symbols off."""
    if b"\\" in pattern:
        return re.sub(rb"(?s)\\(.?)", rb"\1", pattern)
    values: dict[bytes, bytes | int] = {
        b"A": names.array or names.job,
        b"a": _NO_INDEX if names.array_index is None else names.array_index,
        b"J": names.job,
        b"j": names.job,
        b"N": names.node,
        b"n": names.node_number,
        b"s": b"batch" if names.step is None else names.step,
        b"t": names.task,
        b"u": names.user,
        b"x": names.name,
    }

    def expanded(symbol: re.Match[bytes]) -> bytes:
        value = values.get(symbol[2], symbol[3] or b"%")
        if isinstance(value, bytes):
            return value
        step = b".%d" % names.step if symbol[2] == b"J" and names.step is not None else b""
        return b"%0*d%s" % (min(int(symbol[1][:9] or 0), _WIDEST), value, step)

    return _SYMBOL.sub(expanded, pattern)
