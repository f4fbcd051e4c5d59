"""Task lists: one bash command on each line."""

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.spec import Row, Stage
from pilotage.formats.options import JobOptions
from pilotage.formats.placeholders import Placeholders

_HASH = ord("#")


def task_list_stages(text: bytes, name: str, options: JobOptions) -> tuple[list[Stage], tuple[str, ...]]:
    rows: list[Row] = [(line,) for raw in text.split(b"\n") if (line := raw.strip()) and line[0] != _HASH]
    if not rows:
        raise InputError(f"{name} has no commands, only comments and blank lines")
    placeholders = Placeholders()
    template = options.template(options.program(placeholders, line=(0,)), placeholders)
    template = structs.replace(template, columns=("",), kind="list")
    return [Stage(template, ((1, len(rows) + 1, 1),), rows, options.dependencies)], ()
