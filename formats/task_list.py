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
_QUOTED = re.compile(rb"""\\.|'[^']*(?:'|$)|"(?:[^"\\]|\\.)*(?:"|$)""", re.DOTALL)

NUMBERING_VARIABLES = (b"LAUNCHER_JID", b"SWARM_COMM_ID")
"""Other launchers' names for a command's number from 1. Set where the file mentions them."""
# These describe a launcher's fixed set of processes, which a pilot does not have.
_UNSET_VARIABLES = re.compile(
    rb"\$\{?(LAUNCHER_(?:TSK_ID|NPROCS|NHOSTS|PPN)|DISBATCH_ENGINE_RANK|SWARM_PROC_ID)\b(?!:?-)"
)
_SCHEDULER_DIRECTIVE = re.compile(rb"\n(#(?:SBATCH|PBS|BSUB|HQ|\$))[ \t]+-")


class Line(NamedTuple):
    number: int
    text: bytes
    """A command, stripped and with its continuations joined; or a comment as it was typed."""

    @property
    def is_comment(self) -> bool:
        return self.text.lstrip().startswith(b"#")


def task_list_stage(text: bytes, name: str, options: JobOptions) -> Stage:
    rows: list[Row]
    if re.search(rb"\\[ \t]*(?:\n|\Z)", text):
        rows = [(line.text,) for line in logical_lines(text, name) if not line.is_comment]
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
    start = 0
    pieces: list[bytes] = []
    for number, raw in enumerate(text.removesuffix(b"\n").split(b"\n"), 1):
        if not pieces and raw.lstrip().startswith(b"#"):
            yield Line(number, raw)
            continue
        start = start if pieces else number
        pieces.append(raw)
        if _continues(pieces):
            if not raw.endswith(b"\\"):
                raise error_at(
                    name, number, "a space follows the last backslash, so the line is not continued"
                )
            pieces[-1] = raw[:-1]
        else:
            if command := b"".join(pieces).strip():
                yield Line(start, command)
            pieces = []
    if pieces:
        raise error_at(name, start, "the command ends with a backslash, but no line follows")


def _continues(pieces: list[bytes]) -> bool:
    last = pieces[-1].rstrip()
    if (len(last) - len(last.rstrip(b"\\"))) % 2 == 0:
        return False
    # A comment ends with its line, whatever its last character.
    return b"#" not in last or not re.search(rb"[\s;&|]#", _QUOTED.sub(b"_", b"".join(pieces)))


def refuse_other_formats(text: bytes, name: str, options: JobOptions) -> None:
    """What would run the wrong thing if it were skipped as a comment, or taken for commands."""
    if b"#" in text and (match := _SCHEDULER_DIRECTIVE.search(b"\n" + text)):
        problem = f"{match[1].decode()} is a directive of a batch script, and a task list does not honour it"
        raise error_at(name, text.count(b"\n", 0, match.start()) + 1, f"{problem}; use job options instead")
    if re.match(rb"(?:[ \t]*(?:#.*|---)?\n)*+(?:jobs|apiVersion|kind):\s", text):
        raise InputError(f"{name} looks like YAML, which is read only from a file named *.yaml or *.yml")
    for match in _UNSET_VARIABLES.finditer(text):
        line = text[text.rfind(b"\n", 0, match.start()) + 1 : match.start()].lstrip()
        in_use = not line.startswith(b"#") or re.match(rb"#DISBATCH (?!PERENGINE)", line)
        if in_use and match[1] not in dict(options.env):
            problem = f"${match[1].decode()} has no meaning here; use $PILOTAGE_INDEX or $PILOTAGE_PILOT"
            raise error_at(name, text.count(b"\n", 0, match.start()) + 1, f"{problem}, or set it with --env")
