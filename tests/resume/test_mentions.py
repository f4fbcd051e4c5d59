"""Reading a command for the names in it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.footprint.mentions import Mentions
from pilotage.core.footprint.tools import names_nothing


def mentions_in(line):
    mentions = Mentions({b"HOME": b"/home", b"DATA": b"/data"})
    mentions.add_line(line.encode(), b"/w")
    return mentions


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("sim a >b 2>>c <d 2>&1 # e", {"/w/a": "READ", "/w/b": "MADE", "/w/c": "APPENDED", "/w/d": "READ"}),
        (
            """sim 'a b'"$DATA"\\ c ~/d ${X:-e}""",
            {"/w/a b/data c": "READ", "/home/d": "READ", "/w/e": "READ"},
        ),
        ("(cd sub; sim a); sim b", {"/w/sub/a": "READ", "/w/b": "READ"}),
        ("cd $(mktemp -d); sim a /b $UNSET/c", {"/b": "READ"}),
        ("diff <(sort a) `cat b`", {"/w/a": "READ", "/w/b": "READ"}),
        ("sim <<END >a\ncat b\nEND\nsim <<<c", {"/w/a": "MADE"}),
        ("rm -f a b; sim b; echo c", {"/w/a": "REMOVED", "/w/b": "READ"}),
    ],
)
def test_words_are_read_as_bash_would(line, files):
    assert {path.decode(): use.name for path, use in mentions_in(line).files.items()} == files


PIECES = [
    *"'\"`$(){}[]<>|&;#\\*=/~ \n",
    "echo ",
    "sim ",
    "cd ",
    "bash -c ",
    "python -m ",
    "time ",
    "<<E",
    "E",
    "$DATA",
]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.sampled_from(["", "echo "]))
def test_any_text_is_read_and_the_quick_test_skips_nothing(text, start):
    mentions = mentions_in(start + text)
    assert all(path.startswith(b"/") and b"\0" not in path for path in {**mentions.files, **mentions.globs})
    if names_nothing((start + text).encode()):
        assert not (mentions.files or mentions.globs or mentions.programs or mentions.variables)
