"""The one way to read a user's text, however it was saved.

The result is bytes: UTF-16 with its mark becomes UTF-8, and any other encoding is left as it is, since the
file names in a command are bytes too. Nothing here depends on the locale.
"""

import codecs
import os
import sys
from typing import BinaryIO

from pilotage.core.errors import InputError
from pilotage.core.spec import MAX_JOBS_PER_BATCH
from pilotage.core.text import printable
from pilotage.core.units import format_size

Source = str | os.PathLike[str]
STDIN = "-"
MAX_FILE_BYTES = 2 * 1024**3

_CHUNK_BYTES = 1024**2
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NOT_TEXT = {
    b"\x7fELF": "a program; to run it as one job, put -- before it",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"PK\x03\x04": "a zip archive or a spreadsheet; save it as plain text or CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as plain text or CSV",
    b"{\\rtf": "rich text; save it as plain text",
    b"%PDF-": "a PDF document",
}
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\v\f\r\x1b"))


def source_name(source: Source) -> str:
    """What messages call a file."""
    return "standard input" if source == STDIN else printable(os.fspath(source))


def error_at(name: str, line: int, problem: object) -> InputError:
    return InputError(f"{name}, line {line}: {problem}")


def read_text(source: Source, limit: int = MAX_FILE_BYTES, *, may_be_empty: bool = False) -> bytes:
    """A file, or stdin for "-", with no byte-order mark, no NUL, and every line break as LF."""
    name = source_name(source)
    try:
        if source != STDIN:
            with open(source, "rb") as file:
                _check_size(os.fstat(file.fileno()).st_size, name, limit)
                data = _read_bounded(file, name, limit)
        elif sys.stdin is None:
            raise InputError("cannot read standard input: it is closed")
        else:
            data = _read_bounded(sys.stdin.buffer, name, limit)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    text = normalise(data, name)
    if not may_be_empty and (not text or text.isspace()):
        raise InputError(f"{name} is empty")
    if len(text) > MAX_JOBS_PER_BATCH and text.count(b"\n") > MAX_JOBS_PER_BATCH:
        raise InputError(f"{name} has more lines than the {MAX_JOBS_PER_BATCH:,} jobs that a batch may hold")
    return text


def _read_bounded(file: BinaryIO, name: str, limit: int) -> bytes:
    chunks = [file.read(_CHUNK_BYTES)]
    if not chunks[0].startswith(_UTF16_MARKS):  # Before the rest is read: a device has no end.
        _refuse_binary(chunks[0], name)
    size = len(chunks[0])
    while size <= limit and len(chunks[-1]) == _CHUNK_BYTES:
        chunks.append(file.read(_CHUNK_BYTES))
        size += len(chunks[-1])
    _check_size(size, name, limit)
    return b"".join(chunks)


def _check_size(size: int, name: str, limit: int) -> None:
    if size > limit:
        raise InputError(f"{name} is larger than the limit of {format_size(limit)}")


def normalise(data: bytes, name: str) -> bytes:
    if data.startswith(_UTF16_MARKS):
        try:
            data = data.decode("utf-16").encode()
        except UnicodeError:
            raise InputError(f"{name} is binary, or damaged UTF-16 text") from None
    _refuse_binary(data, name)
    # Marks also begin later lines, where files were joined with cat.
    while data.startswith(codecs.BOM_UTF8):
        data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
        data = data.removesuffix(b"\r") if b"\n" in data else data.replace(b"\r", b"\n")
    data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n").removesuffix(b"\x1a")  # DOS's end-of-file mark.
    return _unfenced(data)


def _unfenced(data: bytes) -> bytes:
    """Without the Markdown fence that a paste brings along. Lines keep their numbers."""
    if data.startswith(b"```") and data.rstrip().endswith(b"\n```"):
        return data[data.index(b"\n") :].rstrip().removesuffix(b"```")
    return data


def _refuse_binary(data: bytes, name: str) -> None:
    for magic, kind in _NOT_TEXT.items():
        if data.startswith(magic):
            raise InputError(f"{name} is binary, not text: it is {kind}")
    if (at := data.find(0)) >= 0:
        line = data.count(b"\n", 0, at) + 1
        hint = "; if it is UTF-16 or UTF-32, save it as UTF-8" if at < 4 else ""
        raise InputError(f"{name} is binary, not text: line {line} has a NUL byte{hint}")
    start = data[:4096]
    controls = len(start) - len(start.translate(None, _CONTROL_BYTES))
    if controls > 4 and controls * 20 > len(start):
        raise InputError(f"{name} is binary, not text: it is full of control characters")


def decode(data: bytes) -> str:
    """For a parser that needs str. `encode` gives the same bytes back."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
