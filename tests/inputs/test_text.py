import codecs
import gzip
import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.inputs.text.reading import normalise, read_text

CLEAN = "echo één\necho 二\n"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\n\ufeff", 1).encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-32"),
        codecs.BOM_UTF32_BE + CLEAN.encode("utf-32-be"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode() + b"\x1a",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, content):
    assert read_text(saved("file", content)) == CLEAN.encode()


@pytest.mark.parametrize("content", [b"cat caf\xe9 \x85\xa0", bytes(range(1, 256))])
def test_with_no_mark_every_byte_is_kept(saved, content):
    assert read_text(saved("file", content)) == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        (codecs.BOM_UTF8, "is empty"),
        (b"true\ntrue\nfal\0se\n", "line 3 has a NUL"),
        (b"\x7fELF\x02\x01\x01\0\0", "put -- before it"),
        (gzip.compress(b"true\n"), "gzip"),
        ("true".encode("utf-16")[:-1], "damaged UTF-16"),
        (CLEAN.encode("utf-16-le"), "if it is UTF-16 or UTF-32, save it as UTF-8"),
        (CLEAN.encode("utf-32")[:-1], "damaged UTF-32"),
    ],
)
def test_what_is_not_text_is_refused_with_the_cause(saved, content, cause):
    with pytest.raises(InputError, match=f"^file .*{cause}"):
        read_text(saved("file", content))


@pytest.mark.parametrize(
    ("path", "cause"), [("gone", "No such file"), (".", "directory"), ("/dev/zero", "NUL")]
)
def test_what_is_not_a_file_is_refused_with_the_cause(path, cause):
    with pytest.raises(InputError, match=cause):
        read_text(path)


def test_a_file_over_the_limit_is_refused(saved):
    with pytest.raises(InputError, match="limit of 1M"):
        read_text(saved("file", b"true\n" * 300_000), limit=2**20)


def test_a_huge_file_is_refused_unread(saved):
    os.truncate(saved("file", b"true\n"), 2**31 + 1)
    with pytest.raises(InputError, match="limit of 2G"):
        read_text("file")


def test_a_dash_is_stdin(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"true\r\n" * 300_000)))
    assert read_text("-") == b"true\n" * 300_000


@given(st.binary(max_size=60))
def test_any_bytes_become_text_or_are_refused(data):
    try:
        assert b"\0" not in normalise(data, "file")
    except InputError as error:
        assert "binary" in str(error)
