"""Task lists: one bash command on each line."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.spec import INDEX, Row, Stage, Template, Text
from pilotage.inputs.formats.task_list.background import run_to_its_end
from pilotage.inputs.formats.task_list.whole_lines import refuse_partial_lines
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.sweeps.stages import list_stages, list_template
from pilotage.inputs.text.reading import error_at

_HASH = ord("#")
BARRIER = re.compile(rb"(?m)\n[ \t]*+wait[ \t]*+;?(?:[ \t]*+(?<!t)#.*)?[ \t]*+$")
_MARKS = re.compile(rb"""\\.|['"]|(?<![^\s;&|])#""")

_NUMBERING_VARIABLES = (b"LAUNCHER_JID", b"SWARM_COMM_ID")
"""Other launchers' names for a command's number from 1. Set where the file mentions them."""


class Line(NamedTuple):
    """A logical line, with the number of the line on which it begins."""

    number: int
    text: bytes
    """A command with its continuations joined, or a comment."""

    @property
    def is_comment(self) -> bool:
        return self.text.lstrip().startswith(b"#")


def task_list_stages(text: bytes, name: str, options: JobOptions) -> list[Stage]:
    """A line `wait` ends a stage. As in a terminal, what follows runs however those jobs ended."""
    commands = text
    if re.search(rb"\\[ \t]*(?:\n|\Z)", text):
        commands = on_their_lines(logical_lines(text, name))
    refuse_partial_lines(commands, name, options)
    parts = [rows for part in BARRIER.split(b"\n" + commands) if (rows := _rows(part))]
    if not parts:
        raise InputError(f"{name} has no commands, only comments and blank lines")
    variables: dict[bytes, Text] = {
        variable: (INDEX,) for variable in _NUMBERING_VARIABLES if variable in text
    }
    if b"LAUNCHER_NJOBS" in text:
        variables[b"LAUNCHER_NJOBS"] = (b"%d" % sum(map(len, parts)),)
    template = line_template(options, variables, 1)
    first, *later = list_stages(((template, rows) for rows in parts), options)
    return [first] + [
        structs.replace(stage, dependencies=structs.replace(options.dependencies, after_any=(before,)))
        for before, stage in enumerate(later)
    ]


def _rows(commands: bytes) -> list[Row]:
    rows: list[Row] = [(line,) for raw in commands.split(b"\n") if (line := raw.strip()) and line[0] != _HASH]
    if re.search(rb"(?m)&[ \t]*+(?:#|$)", commands):
        return [(run_to_its_end(line),) for (line,) in rows]
    return rows


def on_their_lines(lines: Iterable[Line]) -> bytes:
    """One text with each logical line at its line number, and blank lines between."""
    texts: list[bytes] = []
    for line in lines:
        texts += [b""] * (line.number - 1 - len(texts)) + [line.text]
    return b"\n".join(texts)


def line_template(options: JobOptions, variables: dict[bytes, Text], width: int) -> Template:
    """For rows of `width` values, of which the first is a bash line."""
    return list_template(options.template(options.program(line=(0,))), variables, ("",) * width)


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
