"""Reading a bash text for its simple commands, without running any of it.

This is a guess that never fails: what it cannot work out, such as `$(date)`, becomes `UNKNOWN`.
That is why it does not use `core/bash/syntax.py`, which must refuse a text that it cannot follow exactly:
after a line of zsh, or of notes below an `exit`, the files that the script names must still be found.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from pilotage.core.footprint.command.expansions import edited, output_of
from pilotage.core.footprint.paths import UNKNOWN, is_within, joined

VARIABLE = re.compile(rb"\$\{?[!#]?([A-Za-z_]\w*)")

_PARENTHESES = rb"\((?>[^()]++|\((?>[^()]++|\([^()]*+\))*+\))*+\)"
_EXPANSION = rb"\$%s|`[^`]*+`|\$\{[^}]*+\}|\$(?:[A-Za-z_]\w*|[\d@*#?$!-])" % _PARENTHESES
_PIECE = rb"""[^\s;&|<>()'"\\$`]++|'[^']*+'|"(?>[^"\\$`]++|\\.|%s|[$`])*+"|\\.|%s|[<>]%s|[$`'"]""" % (
    _EXPANSION,
    _EXPANSION,
    _PARENTHESES,
)
_TOKENS = re.compile(rb"\#[^\n]*|((?:\d*|&)(?:>[>|&]?|<[<&>]*-?)(?!\())|([;&|()\n])|((?:%s)+)" % _PIECE, re.S)
_PIECES = re.compile(_PIECE, re.S)
_IN_DOUBLE_QUOTES = re.compile(rb"""\\([$`"\\])|(%s)""" % _EXPANSION, re.S)
_HERE_DOCUMENT = re.compile(rb"""(?<!<)<<-?[ \t]*(['"]?)(\w+)\1([^\n]*\n)(.*?)^\t*\2$""", re.S | re.M)
_SIMPLE_VARIABLE = re.compile(rb"\$(\w+)|\$\{(\w+)(?::?-([\w./-]*))?\}")
_EDITED_VARIABLE = re.compile(rb"""\$\{(\w+)(%%?|##?|//?)([^$`\\]*)\}""")
_OWN_PATH = re.compile(rb"\$\{?BASH_SOURCE(?:\[0\])?(?::-\$0)?(\}|[%#].*|$)")
_ASSIGNMENT = re.compile(rb"([A-Za-z_]\w*)=(.*)", re.S)
_SPECIAL, _WILDCARD = re.compile(rb"""['"\\$`<>]"""), re.compile(rb"[*?]|\[.+\]")
_KEYWORDS = frozenset(b"! { } if then elif else fi while until do done esac export local declare".split())
_BRACES = re.compile(rb"\{(?:([^{},]*+,[^{}]*+)|(\d{1,9})\.\.(\d{1,9}))\}")
_DEEPEST = 8
_MOST_WORDS = 2000


class Word(NamedTuple):
    """A word of a command, without its quotes and with its variables filled in."""

    text: bytes
    glob: bytes | None = None
    """The pattern, if the shell would expand the word to file names."""


class SimpleCommand(NamedTuple):
    """A command as it would run: with its words expanded, and in its folder."""

    words: list[Word]
    redirections: list[tuple[bytes, Word]]
    cwd: bytes
    """Absolute, or `UNKNOWN`."""
    assignments: list[tuple[bytes, bytes]]


@lru_cache(64)
def _tokens(text: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """In each token one is set: a redirection, a separator or a word."""
    if b"<<" in text:
        text = _HERE_DOCUMENT.sub(_as_here_string, text)
    return [*_TOKENS.findall(text.replace(b"\\\n", b"")), (b"", b";", b"")]


def _as_here_string(document: re.Match[bytes]) -> bytes:
    return b"<<<'%s' %s" % (document[4].replace(b"'", rb"'\''"), document[3])


class Shell:
    """Follows `cd` and plain assignments, as if every command ran once, in order."""

    def __init__(self, env: Mapping[bytes, bytes], cwd: bytes) -> None:
        self._env, self._start, self._cwd = env, cwd, cwd
        self._assigned: dict[bytes, bytes] = {}
        self._substituted: list[SimpleCommand] = []
        self._depth = 0

    def commands(self, text: bytes) -> Iterator[SimpleCommand]:
        words: list[Word] = []
        redirections: list[tuple[bytes, Word]] = []
        assignments: list[tuple[bytes, bytes]] = []
        operator, outer = b"", [self._cwd]
        for redirection, separator, word in _tokens(text):
            if redirection:
                operator = redirection.lstrip(b"0123456789&")
            elif word and operator:
                redirections.append((operator, self._expand(word)))
                operator = b""
            elif word and not words and (assignment := _ASSIGNMENT.fullmatch(word)):
                assignments.append((assignment[1], self._expand(assignment[2]).text))
                self._assigned.update(assignments[-1:])
            elif word and (words or word not in _KEYWORDS):
                words += islice(self._words_of(word), _MOST_WORDS)
            elif separator:
                yield from self._substituted
                self._substituted = []
                if words or redirections or assignments:
                    yield SimpleCommand(words, redirections, self._cwd, assignments)
                    self._follow(words)
                    words, redirections, assignments = [], [], []
                if separator == b"(":
                    outer.append(self._cwd)
                elif separator == b")" and len(outer) > 1:
                    self._cwd = outer.pop()
        self._cwd = outer[0]

    def _follow(self, words: list[Word]) -> None:
        match [word.text for word in words[:2]]:
            case [b"cd" | b"pushd", folder] if not folder.startswith(b"-"):
                self._cwd = joined(folder, self._cwd)
                # Unlike a program, `cd ..` goes back along a symbolic link.
                if UNKNOWN not in self._cwd and is_within(back := os.path.normpath(self._cwd), self._start):
                    self._cwd = back
            case [b"cd" | b"popd", *_]:
                self._cwd = UNKNOWN
            case [b"for" | b"read", name]:
                self._assigned[name] = UNKNOWN

    def _words_of(self, word: bytes) -> Iterator[Word]:
        if _SIMPLE_VARIABLE.fullmatch(word):  # Without quotes, its value is split.
            parts = self._value(word).split()
            return (Word(part, _shallow(part) if _WILDCARD.search(part) else None) for part in parts)
        return map(self._expand, _alternatives(word))

    def _expand(self, word: bytes) -> Word:
        if word.startswith(b"~/"):
            word = b"$HOME" + word[1:]
        if not _SPECIAL.search(word):
            return Word(word, _shallow(word) if _WILDCARD.search(word) else None)
        pieces = [(self._unquote(piece), _SPECIAL.match(piece)) for piece in _PIECES.findall(word)]
        text = b"".join(value for value, _ in pieces)
        if not any(_WILDCARD.search(value) for value, is_literal in pieces if not is_literal):
            return Word(text)
        return Word(
            text,
            b"".join(glob.escape(value) if is_literal else _shallow(value) for value, is_literal in pieces),
        )

    def _unquote(self, piece: bytes) -> bytes:
        match piece[:1]:
            case b"'":
                return piece[1:-1]
            case b'"':
                return _IN_DOUBLE_QUOTES.sub(lambda found: found[1] or self._value(found[2]), piece[1:-1])
            case b"\\":
                return piece[1:]
            case b"$" | b"`" | b"<" | b">":
                return self._value(piece)
            case _:
                return piece

    def _value(self, expansion: bytes) -> bytes:
        if own := _OWN_PATH.fullmatch(expansion):
            expansion = b"${0" + (own[1] or b"}")
        if variable := _SIMPLE_VARIABLE.fullmatch(expansion):
            name = variable[1] or variable[2]
            if name == b"PWD":
                return self._cwd
            return self._assigned.get(name) or self._env.get(name) or variable[3] or UNKNOWN
        if edit := _EDITED_VARIABLE.fullmatch(expansion):
            return edited(self._value(b"$" + edit[1]), edit[2], edit[3].translate(None, b"'\""))
        if expansion.startswith(b"`"):
            return self._substitute(expansion[1:-1])
        if expansion[1:2] == b"(" and expansion[2:3] != b"(":
            output = self._substitute(expansion[2:-1])
            return output if expansion.startswith(b"$") else UNKNOWN
        return UNKNOWN

    def _substitute(self, text: bytes) -> bytes:
        if self._depth == _DEEPEST:
            return UNKNOWN
        earlier, self._substituted = self._substituted, []
        self._depth += 1
        inner = list(self.commands(text))
        self._depth -= 1
        self._substituted = earlier + inner
        if not inner or (b";" in text and not text.startswith(b"cd ")):
            return UNKNOWN
        return output_of([word.text for word in inner[-1].words], inner[-1].cwd)


def _alternatives(word: bytes, depth: int = 0) -> Iterator[bytes]:
    """The words that `{a,b}` and `{1..3}` stand for. Braces that are nested give some of them twice."""
    if b"{" not in word or depth == _DEEPEST:
        yield word
        return
    unquoted = _PIECES.sub(lambda piece: b"_" * len(piece[0]) if _SPECIAL.match(piece[0]) else piece[0], word)
    braces = _BRACES.search(unquoted)
    if braces is None or (braces[2] and braces[0] == word):  # A range by itself only counts a loop's rounds.
        yield word
        return
    if braces[1]:
        cuts = [braces.start(), *(at for at in range(*braces.span()) if unquoted[at] in b",}")]
        choices = (word[start + 1 : end] for start, end in pairwise(cuts))
    else:
        low, high = sorted(ends := braces.group(2, 3), key=int)
        width = max(map(len, ends)) if any(re.match(rb"0\d", end) for end in ends) else 0
        choices = (b"%0*d" % (width, number) for number in range(int(low), int(high) + 1))
    for choice in choices:
        yield from _alternatives(word[: braces.start()] + choice + word[braces.end() :], depth + 1)


def _shallow(pattern: bytes) -> bytes:
    """Unlike Python's, bash's `**` does not search a whole tree."""
    return re.sub(rb"\*+", b"*", pattern)
