"""`srun --multi-prog`: a file that gives each rank its own command."""

import os
import re
import shlex
from collections.abc import Sequence

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.inputs.text.reading import error_at, read_text

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_LARGEST_FILE = 4 * 2**20


def commands_by_rank(words: Sequence[bytes], tasks: int) -> list[tuple[bytes, ...]]:
    """`words` are the file, and further arguments for every command."""
    path, commands = os.fsdecode(words[0]), dict[int, tuple[bytes, ...]]()
    for number, line in enumerate(os.fsdecode(read_text(path, _LARGEST_FILE)).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            named, *command = shlex.split(line)
            ranks = (
                [rank for rank in range(tasks) if rank not in commands]
                if named == "*"
                else _ranks(named, tasks)
            )
            if not command or commands.keys() & ranks:
                raise ValueError("a rank must have exactly one command")
        except ValueError as error:
            raise error_at(printable(path), number, str(error)) from None
        for offset, rank in enumerate(ranks):
            filled = (
                word.replace("%t", str(rank)).replace("%o", str(rank if named == "*" else offset))
                for word in command
            )
            commands[rank] = (*map(os.fsencode, filled), *words[1:])
    if missing := {*range(tasks)} - commands.keys():
        raise InputError(f"{printable(path)} has no command for task {min(missing)}")
    return [commands[rank] for rank in range(tasks)]


def _ranks(text: str, tasks: int) -> list[int]:
    ranks: list[int] = []
    for item in text.split(","):
        if not (match := _RANGE.fullmatch(item)) or (last := int(match[2] or match[1])) >= tasks:
            raise ValueError(f"'{printable(item, 80)}' is no range of ranks from 0 to {tasks - 1}")
        ranks += range(int(match[1]), last + 1)
    return ranks
