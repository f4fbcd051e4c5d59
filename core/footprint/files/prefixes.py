"""Results that a command names only by their prefix: given `out/s1`, a program writes `out/s1.bam`."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from pilotage.core.errors import is_passing
from pilotage.core.footprint.command.scripts import SUFFIX
from pilotage.core.footprint.files.content import describe, is_folder, stamp_of, status_of
from pilotage.core.footprint.files.folders import is_common
from pilotage.core.footprint.record import FOLDER, NOT_EMPTY, Seen, Use

# With a number after the prefix, the name is more likely another job's, as `s1_2.bam` is.
_ENDING = re.compile(rb"(?:[._-][A-Za-z][A-Za-z\d]*)+")
_TEMPORARY = re.compile(rb"[._-](?:te?mp|lock|part\b|swp)", re.I)
_MOST_ENTRIES = 500
_MOST_PREFIXES = 16

_large: dict[bytes, int] = {}
"""The size of each folder that had too many entries. A worker lists it again only once it is smaller."""


class _PrefixedFiles(NamedTuple):
    """A folder's files that have one of the prefixes, and whether the whole folder is empty."""

    files: dict[bytes, os.stat_result]
    is_empty: bool


class Prefixes:
    """Finds the files that a job writes under `paths`, which its program is given and which do not exist."""

    def __init__(self, paths: Iterable[bytes], cwd: bytes) -> None:
        self._cwd = cwd
        self._names: dict[bytes, list[bytes]] = defaultdict(list)
        for folder, name in islice(map(os.path.split, paths), _MOST_PREFIXES):
            if folder != cwd or name.lower() != name.upper():  # A bare number is only a parameter.
                self._names[folder].append(name)
        self._before = {folder: _prefixed_files(folder, names) for folder, names in self._names.items()}

    def results(self, made: Container[bytes]) -> Iterator[Seen]:
        """To be called after the job. A path that the job has `made` was no prefix."""
        for folder, before in self._before.items():
            names = [name for name in self._names[folder] if os.path.join(folder, name) not in made]
            if not names or (after := _prefixed_files(folder, names)).is_empty:
                continue
            written = [
                describe(path, status, Use.CHANGED if path in before.files else Use.MADE)
                for path, status in after.files.items()
                if path not in before.files or stamp_of(before.files[path]) != stamp_of(status)
            ]
            yield from written
            # Where the files cannot be told, the loss of their folder still can.
            status = None if folder == self._cwd else status_of(folder)
            if status and not is_common(folder, status, self._cwd):
                use = Use.MADE if written or before.is_empty else Use.FILLED
                yield Seen(folder, use, FOLDER, digest=NOT_EMPTY)


def _prefixed_files(folder: bytes, prefixes: list[bytes]) -> _PrefixedFiles:
    names = _names_in(folder)
    if names is None:
        return _PrefixedFiles({}, is_empty=False)
    starts = tuple(prefixes)
    paths = (
        os.path.join(folder, name)
        for name in names
        if name.startswith(starts) and any(_has_prefix(name, prefix) for prefix in prefixes)
    )
    files = {path: status for path in paths if (status := status_of(path)) and not is_folder(status)}
    return _PrefixedFiles(files, is_empty=not names)


def _has_prefix(name: bytes, prefix: bytes) -> bool:
    """A script never counts: if it changes while the job runs, the user has edited it."""
    if SUFFIX.fullmatch(name):
        return False
    ending = name[len(prefix.rstrip(b"._-")) :]
    return name.startswith(prefix) and bool(_ENDING.fullmatch(ending)) and not _TEMPORARY.search(ending)


def _names_in(folder: bytes) -> list[bytes] | None:
    """Returns None if they are too many."""
    if (status := status_of(folder)) is None:
        return []
    if folder in _large and status.st_size >= _large[folder]:
        return None
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in islice(entries, _MOST_ENTRIES + 1)]
    except OSError as error:
        if is_passing(error):
            raise
        return []
    if len(names) > _MOST_ENTRIES:
        _large[folder] = status.st_size
        return None
    return names
