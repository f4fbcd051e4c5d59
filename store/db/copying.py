"""Copying a store that a matcher may still be writing."""

import os
import re
import shutil
from contextlib import closing, suppress
from pathlib import Path

from pilotage.core.errors import FolderUnavailableError
from pilotage.core.text import printable
from pilotage.store.db import database
from pilotage.store.folder import open_private
from pilotage.store.ownership import Ownership

_LOG_HEADER_BYTES = 32
# Longer than any date, so that a user's backup is never taken for one of these.
_COPY = re.compile(r"store-[0-9a-f]{16}\.db(-wal)?")


def version_of(path: Path) -> tuple[object, ...]:
    """Changes when the store does. The log's header does so whenever the log begins anew."""
    marks: list[object] = []
    for each in (path, database.log_of(path)):
        # Opening makes NFS ask its server, where a plain stat may be answered from the cache.
        with suppress(FileNotFoundError), open(each, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            marks += each, status.st_ino, status.st_size, status.st_mtime_ns, file.read(_LOG_HEADER_BYTES)
    return tuple(marks)


def copy_store(path: Path, copy: Path) -> None:
    """Make `copy` one file that holds every commit made before the call. The original is only read."""
    before, log = version_of(path), database.log_of(path)
    database.log_of(copy).unlink(missing_ok=True)
    # The log comes last: it holds every page that a checkpoint may be writing meanwhile.
    _copy_file(path, copy)
    with suppress(FileNotFoundError):
        _copy_file(log, database.log_of(copy))
    if version_of(path) != before:
        raise FolderUnavailableError(f"the store {printable(str(path))} changed while it was copied")
    if database.log_of(copy).exists() and copy.stat().st_size:
        with closing(database.connect(copy, "rw")) as connection:
            connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; PRAGMA wal_checkpoint(TRUNCATE);"
            )


def move_to_copy(store: Path, ownership: Ownership) -> None:
    """Put the store beyond the reach of an evicted matcher, which has its files open and knows their names.

    `store` becomes a symbolic link. SQLite keeps the log beside the link's target, so one rename moves both.
    """
    old, new = database.resolve(store), store.with_name(f"store-{os.urandom(8).hex()}.db")
    draft, link = ownership.private / new.name, ownership.private / f"{new.name}.link"
    try:
        copy_store(old, draft)
        with closing(database.open_at_rest(draft, store)) as connection:
            database.check_intact(connection, draft, store)
        _sync(draft)
        draft.rename(new)
    finally:
        draft.unlink(missing_ok=True)
    link.symlink_to(new.name)
    _sync(store.parent)
    link.replace(store)
    _sync(store.parent)
    copies = (path for path in store.parent.iterdir() if _COPY.fullmatch(path.name))
    for path in {database.log_of(store), *copies} - {new}:
        ownership.remove(path)


def _copy_file(source: Path, target: Path) -> None:
    with open(source, "rb") as reader, open(target, "wb", opener=open_private) as writer:
        shutil.copyfileobj(reader, writer)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
