"""Reading a command for the names in it."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.footprint.command.mentions import Mentions
from pilotage.core.footprint.command.tools import names_nothing
from pilotage.core.footprint.programs.search import is_system


def mentions_in(line):
    mentions = Mentions({b"HOME": b"/home", b"DATA": b"/data"}, b"/w")
    mentions.add_line(line.encode(), b"/w")
    return mentions


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("sim a >b 2>>c <d 2>&1 # e", {"/w/a": "READ", "/w/b": "MADE", "/w/c": "APPENDED", "/w/d": "FED"}),
        (
            """sim 'a b'"$DATA"\\ c ~/d ${X:-e}""",
            {"/w/a b/data c": "READ", "/home/d": "READ", "/w/e": "READ"},
        ),
        ("(cd sub; sim a); sim b", {"/w/sub/a": "READ", "/w/b": "READ"}),
        ("cd $(mktemp -d); sim a /b $UNSET/c", {"/b": "READ"}),
        ("cd r/s; sim ../../a ../../../b", {"/w/a": "READ", "/w/../b": "READ"}),
        ("cd r$(date); sim a ../b; cd ..; sim c", {"/w/b": "READ", "/w/c": "READ"}),
        ("sim -ik1 @k2 -j16 -la; rm -rfv", {"/w/k1": "READ", "/w/k2": "READ", "/w/@k2": "READ"}),
        ("sim --a=file:k1 --b=@k2", dict.fromkeys(["/w/k1", "/w/file:k1", "/w/k2", "/w/@k2"], "READ")),
        ("sim ${UNSET%.a}.b $(printf %03d 010) $(printf %d 1 2) $(basename $(date))", {}),
        ("diff <(sort a) `cat b`", {"/w/a": "READ", "/w/b": "READ"}),
        ("sim <<END >a\ncat b\nEND\nsim <<<c", {"/w/a": "MADE"}),
        ("rm -f a b; sim b; echo c", {"/w/a": "REMOVED", "/w/b": "READ"}),
        ("""x='-v a b'; sim $x "$x/c" """, {"/w/a": "READ", "/w/b": "READ"}),
        ("echo a b | xargs cat", {"/w/a": "READ", "/w/b": "READ"}),
        ("sim >& a 2>&1 >&-", {"/w/a": "MADE"}),
        ("sim r{1,2}.{a,b}", dict.fromkeys(["/w/r1.a", "/w/r1.b", "/w/r2.a", "/w/r2.b"], "READ")),
        ("sim a{09..10} {b,{2..1}}", dict.fromkeys(["/w/a09", "/w/a10", "/w/b", "/w/2", "/w/1"], "READ")),
        ("sim a'{1..2}' {a} {$DATA,b}", dict.fromkeys(["/w/a{1..2}", "/w/{a}", "/data", "/w/b"], "READ")),
    ],
)
def test_words_are_read_as_bash_would(line, files):
    assert {path.decode(): use.name for path, use in mentions_in(line).files.items()} == files


@pytest.mark.parametrize(
    "word",
    [
        *("${f%.gz}", "${f%%.*}", "${f%.*}", "${f#*/}", "${f##*/}", '"${f%".gz"}"', "${f%none}"),
        *("${f/_1/_2}", "${f//a/b}", "$(basename $f)", "$(basename -s .gz $f)", "`dirname $f`"),
        *('"$(basename "${f%.gz}" .fq)"', "$(dirname a)/b", "$(printf %03d 7)", "$(printf 's%s_%d\\n' a 1)"),
        "$(cd /usr/bin; cd .. && pwd)",
    ],
)
def test_a_name_that_needs_nothing_run_has_the_value_that_bash_gives(word):
    start = "f=data/raw/a_1.fq.gz;"
    value = subprocess.check_output(["bash", "-c", f"{start} printf %s {word}"])
    assert list(mentions_in(f"{start} cat {word}").files) == [os.path.normpath(os.path.join(b"/w", value))]


def test_a_long_range_in_braces_is_cut_short():
    assert len(mentions_in("sim a{1..999999999}{1..999999999}").files) == 2000


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        (b"/usr/share/tool/run", True),
        (b"/usr/libexec/tool", True),
        (b"/lib64/tool", True),
        (b"/share/home/user/sim", False),
        (b"/library/user/sim", False),
    ],
)
def test_a_sites_shared_folders_are_not_the_systems(path, verdict):
    assert is_system(path) is verdict


PIECES = [
    *"'\"`$(){}[]<>|&;#\\*=/~, \n",
    "1..2",
    "echo ",
    "sim ",
    "cd ",
    "bash -c ",
    "python -m ",
    "time ",
    "<<E",
    "E",
    "$DATA",
    "${DATA%",
    "$(printf %",
    "$(dirname ",
    "../",
    "-i",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.sampled_from(["", "echo ", "printenv X"])
)
def test_any_text_is_read_and_the_quick_test_skips_nothing(text, start):
    mentions = mentions_in(start + text)
    assert all(path.startswith(b"/") and b"\0" not in path for path in {**mentions.files, **mentions.globs})
    if names_nothing((start + text).encode()):
        assert not (mentions.files or mentions.globs or mentions.programs or mentions.variables)
