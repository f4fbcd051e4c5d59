"""Opening the store's SQLite file, and refusing one that is damaged or too new without touching it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from pilotage.core.errors import StoreError
from pilotage.core.text import printable
from pilotage.store.changes import Counters
from pilotage.store.folder import replace_file

FORMAT = 1
_APPLICATION_ID = 0x504C5447  # "PLTG"
# Checking takes time in proportion to the size. In a larger store, damage shows when it is read.
_CHECKED_UP_TO_BYTES = 16 * 2**20

# Columns named `data` hold the MessagePack of a struct in core/rows.py or core/fleets.py.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE counters (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE pages (id INTEGER PRIMARY KEY, content NOT NULL);
CREATE TABLE reasons (id INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, key TEXT, low INTEGER, high INTEGER,
    listed INTEGER NOT NULL DEFAULT 1, superseded INTEGER NOT NULL DEFAULT 0, data BLOB NOT NULL);
CREATE INDEX batches_by_key ON batches (key) WHERE key IS NOT NULL;
CREATE TABLE tallies (batch INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE parts (id INTEGER PRIMARY KEY, batch INTEGER NOT NULL, identity BLOB, data BLOB NOT NULL);
CREATE INDEX parts_by_batch ON parts (batch);
CREATE INDEX parts_by_identity ON parts (identity) WHERE identity IS NOT NULL;
CREATE TABLE attempts (
    job INTEGER, number INTEGER, member INTEGER, pilot TEXT, batch INTEGER, matched_at REAL,
    output_from INTEGER, devices BLOB, started_at REAL, ended_at REAL, outcome TEXT, reason TEXT,
    exit_code INTEGER, signal INTEGER, cpu_seconds REAL, max_rss_bytes INTEGER, output INTEGER,
    containers BLOB, part INTEGER, freed_at REAL, PRIMARY KEY (job, number, member)) WITHOUT ROWID;
CREATE INDEX open_attempts ON attempts (job, number) WHERE ended_at IS NULL;
CREATE TABLE ledgers (job INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE pilots (id TEXT NOT NULL UNIQUE, live INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX live_pilots ON pilots (id) WHERE live;
CREATE TABLE fleets (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE blobs (digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
CREATE TABLE blob_uses (batch INTEGER, digest BLOB, PRIMARY KEY (batch, digest)) WITHOUT ROWID;
CREATE INDEX blob_uses_by_digest ON blob_uses (digest);
CREATE TABLE segments (batch INTEGER, pilot TEXT, PRIMARY KEY (batch, pilot)) WITHOUT ROWID;
CREATE INDEX segments_by_pilot ON segments (pilot);
"""


class StoreUnwritableError(StoreError):
    """A commit failed for a reason that may pass, such as a full disk. Nothing of it was stored."""


def in_memory(name: str = "") -> sqlite3.Connection:
    """An empty store."""
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript(_SCHEMA)
    connection.execute("INSERT INTO counters VALUES (0, ?)", [msgspec.msgpack.encode(Counters(name))])
    return connection


def open_to_read(path: Path) -> sqlite3.Connection:
    """With no locks and no shared memory, this mode sees what a crash left in the log and writes nothing."""
    with explained(path):
        if path.stat().st_size == 0:  # SQLite would take it for a new one, and delete its log.
            raise _damaged(path, "it is empty")
        # With no log, SQLite would make one. `immutable` stops that, but would also ignore one.
        mode = "ro" if log_of(path).exists() else "ro&immutable=1"
        uri = f"{path.as_uri()}?mode={mode}&vfs=unix-none"
        connection = sqlite3.connect(uri, uri=True, isolation_level=None)
        try:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            _check_format(connection, path)
        except BaseException:
            connection.close()
            raise
    return connection


def check_intact(connection: sqlite3.Connection, path: Path) -> None:
    if path.stat().st_size <= _CHECKED_UP_TO_BYTES:
        (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise _damaged(path, verdict)


def create(path: Path) -> None:
    """Whole or not at all, so that an empty or partial file always means damage."""
    with explained(path), closing(in_memory(os.urandom(8).hex())) as connection:
        log_of(path).unlink(missing_ok=True)
        draft = path.with_name(f".{path.name}.draft")
        replace_file(draft, b"")
        with closing(sqlite3.connect(f"{draft.as_uri()}?vfs=unix-none", uri=True)) as copy:
            copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
            connection.backup(copy)
        image = bytearray(draft.read_bytes())
        draft.unlink()
        # The header's two versions say WAL; switching later would cost two more syncs.
        image[18:20] = b"\2\2"
        replace_file(path, bytes(image), durable=True)


def open_to_write(path: Path) -> sqlite3.Connection:
    with explained(path):
        # The folder's owner lock keeps others out, also where the file system has no locks for SQLite.
        connection = sqlite3.connect(f"{path.as_uri()}?mode=rw&vfs=unix-none", uri=True, isolation_level=None)
        # An exclusive log needs no shared-memory index, which network file systems cannot provide.
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY;"
        )
    return connection


def log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if application != _APPLICATION_ID or version < 1:
        raise _damaged(path, "it is not a Pilotage store")
    if version > FORMAT:
        raise StoreError(
            f"the store {printable(str(path))} has format version {version}, newer than this Pilotage's "
            f"version {FORMAT}: upgrade Pilotage. It was left untouched"
        )


def _damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"the store {printable(str(path))} is damaged ({printable(str(cause), 200)}). It was left untouched: "
        "restore it from a copy, or use another --dir"
    )


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns what SQLite and the disk raise into errors that name the store and the cause."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:  # A table or column is missing.
            raise _damaged(path, error) from None
        raise StoreUnwritableError(f"cannot use the store {printable(str(path))}: {error}") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise _damaged(path, error) from None
    except OSError as error:
        raise StoreUnwritableError(f"cannot use the store {printable(str(path))}: {error.strerror}") from None
