"""Task lists: one bash command on each line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.spec import INDEX, Row, Stage, Template, Text
from pilotage.formats.options import JobOptions
from pilotage.formats.placeholders import Placeholders
from pilotage.formats.text import error_at

_HASH = ord("#")
_MARKS = re.compile(rb"""\\.|['"]|(?<![^\s;&|])#""")

NUMBERING_VARIABLES = (b"LAUNCHER_JID", b"SWARM_COMM_ID")
"""Other launchers' names for a command's number from 1. Set where the file mentions them."""


class Line(NamedTuple):
    number: int
    text: bytes
    """A command with its continuations joined, or a comment."""

    @property
    def is_comment(self) -> bool:
        return self.text.lstrip().startswith(b"#")


def task_list_stage(text: bytes, name: str, options: JobOptions) -> Stage:
    rows: list[Row]
    if re.search(rb"\\[ \t]*(?:\n|\Z)", text):
        rows = [(line.text.strip(),) for line in logical_lines(text, name) if not line.is_comment]
    else:
        rows = [(line,) for raw in text.split(b"\n") if (line := raw.strip()) and line[0] != _HASH]
    if not rows:
        raise InputError(f"{name} has no commands, only comments and blank lines")
    variables: dict[bytes, Text] = {
        variable: (INDEX,) for variable in NUMBERING_VARIABLES if variable in text
    }
    if b"LAUNCHER_NJOBS" in text:
        variables[b"LAUNCHER_NJOBS"] = (b"%d" % len(rows),)
    return Stage(line_template(options, variables, 1), ((1, len(rows) + 1, 1),), rows, options.dependencies)


def line_template(options: JobOptions, variables: dict[bytes, Text], width: int) -> Template:
    """For rows of `width` values, of which the first is a bash line."""
    placeholders = Placeholders()
    program = options.program(placeholders, line=(0,))
    program = structs.replace(program, env=tuple(sorted((variables | dict(program.env)).items())))
    return structs.replace(options.template(program, placeholders), columns=("",) * width, kind="list")


def logical_lines(text: bytes, name: str) -> Iterator[Line]:
    """Every line that is not blank. A backslash at the end of a command joins the next line to it."""
    start, quote = 0, b""
    pieces: list[bytes] = []
    for number, raw in enumerate(text.removesuffix(b"\n").split(b"\n"), 1):
        if not pieces and raw.lstrip().startswith(b"#"):
            yield Line(number, raw)
            continue
        start = start if pieces else number
        pieces.append(raw)
        commented, quote = _scan(raw, quote)
        if not commented and _ends_with_backslash(raw):
            if not raw.endswith(b"\\"):
                raise error_at(
                    name, number, "a space follows the last backslash, so the line is not continued"
                )
            pieces[-1] = raw[:-1]
        else:
            if (command := b"".join(pieces)).strip():
                yield Line(start, command)
            pieces, quote = [], b""
    if pieces:
        raise error_at(name, start, "the command ends with a backslash, but no line follows")


def _ends_with_backslash(raw: bytes) -> bool:
    line = raw.rstrip()
    return (len(line) - len(line.rstrip(b"\\"))) % 2 == 1


def _scan(raw: bytes, quote: bytes) -> tuple[bool, bytes]:
    """Whether the line ends in a comment, which no backslash continues, and which quote it leaves open."""
    for mark in _MARKS.findall(raw) if raw.rstrip().endswith(b"\\") else ():
        if mark == quote or (quote, mark) == (b"'", b"\\'"):
            quote = b""
        elif not quote and mark == b"#":
            return True, b""
        elif not quote and mark in (b"'", b'"'):
            quote = mark
    return False, quote
