"""Errors about a file that a flag names, and about an extra that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from pilotage.core.errors import InputError, PilotageError
from pilotage.core.text import printable


@contextmanager
def writing_to(flag: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{flag}: cannot write {printable(path)}: {error.strerror or error}") from None


@contextmanager
def needing(extra: str, *modules: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in modules:
            raise
        raise PilotageError(
            f"this command needs the extra [{extra}]. In Pilotage's source folder, run "
            f"`pip install '.[{extra}]'`, or `bin/setup {extra}` if you use bin/pilotage"
        ) from None
