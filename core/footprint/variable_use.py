"""Whether a job may read a variable, told before it runs."""

import os
from functools import lru_cache

from pilotage.core.footprint.files.content import bytes_of
from pilotage.core.footprint.programs.search import CodeSearch
from pilotage.core.footprint.subject import Subject
from pilotage.core.footprint.taking import mentions_of

_SEARCHED_BYTES = 64 * 2**20


def may_read(subject: Subject, variable: bytes) -> bool:
    """Its name is in the command, or in the user's code that the command leads to, compiled or not."""
    command = subject.command
    if variable in (command if isinstance(command, bytes) else b" ".join(command)) + (subject.setup or b""):
        return True
    code = CodeSearch(mentions_of(subject, os.environb), subject.cwd, os.environb)
    return any(_holds(path, seen.digest, variable) for path, seen in code.files.items())


@lru_cache(4096)
def _holds(path: bytes, digest: bytes, text: bytes) -> bool:
    return text in (bytes_of(path, _SEARCHED_BYTES) or b"")
