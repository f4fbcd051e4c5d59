"""The one way to read a user's text, however it was saved.

The result is bytes. Only a byte-order mark selects an encoding, which then becomes UTF-8. Other text is left
as it is, since the file names in a command are bytes too. Nothing here depends on the locale.
"""

import codecs
import os
import re
import sys
from typing import BinaryIO

from pilotage.core.errors import InputError
from pilotage.core.model.spec import MAX_JOBS_PER_BATCH
from pilotage.core.text import printable
from pilotage.core.units import format_size

InputFile = str | os.PathLike[str]
STDIN = "-"
MAX_FILE_BYTES = 2 * 1024**3

_CHUNK_BYTES = 1024**2
_ENCODINGS = {  # UTF-32 comes first, since one of its marks begins with one of UTF-16's.
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_NOT_TEXT = {
    b"\x7fELF": "a program; to run it as one job, put -- before it",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"PK\x03\x04": "a zip archive or a spreadsheet; save it as plain text or CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as plain text or CSV",
    b"{\\rtf": "rich text; save it as plain text",
    b"%PDF-": "a PDF document",
}


def source_name(source: InputFile) -> str:
    """What messages call a file."""
    return "standard input" if source == STDIN else printable(os.fspath(source))


def error_at(name: str, line: int, problem: object) -> InputError:
    return InputError(f"{name}, line {line}: {problem}")


def read_text(source: InputFile, limit: int = MAX_FILE_BYTES, *, may_be_empty: bool = False) -> bytes:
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
    if not chunks[0].startswith(tuple(_ENCODINGS)):  # Before the rest is read: a device has no end.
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
    if encoding := next((each for mark, each in _ENCODINGS.items() if data.startswith(mark)), None):
        try:
            data = data.decode(encoding).encode()
        except UnicodeError:
            raise InputError(f"{name} is binary, or damaged {encoding} text") from None
    _refuse_binary(data, name)
    return _unfenced(_plain_lines(data))


def _plain_lines(data: bytes) -> bytes:
    """Lines end in LF. UTF-8's mark is dropped from each, since `cat` leaves one where it joins files."""
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
        data = data.removesuffix(b"\r") if b"\n" in data else data.replace(b"\r", b"\n")
    if codecs.BOM_UTF8 in data:
        data = re.sub(rb"(?m)^(?:%s)+" % codecs.BOM_UTF8, b"", data)
    return data.removesuffix(b"\x1a")  # DOS's end-of-file mark.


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
        fix = "if it is UTF-16 or UTF-32, save it as UTF-8"
        raise InputError(f"{name} is binary, not text: line {line} has a NUL byte; {fix}")


def decode(data: bytes) -> str:
    """For a parser that needs str. `encode` gives the same bytes back."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
