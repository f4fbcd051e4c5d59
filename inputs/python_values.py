"""Work that is described by Python values, where the commands read a file."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import groupby, product
from math import prod

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.spec import Row, Stage, Work
from pilotage.inputs.formats.task_list.background import run_to_its_end
from pilotage.inputs.formats.task_list.reader import line_template
from pilotage.inputs.formats.workflow import read_workflow
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.values import as_bytes, as_duration
from pilotage.inputs.sweeps import MAX_GRID_ROWS, item_stages, list_stages, row_stages
from pilotage.inputs.text.yaml_text import YamlNode
from pilotage.inputs.work import as_command, checked_work

_SOURCE = "Python"
_DURATIONS = ("time", "min_time", "launch_timeout", "ready_timeout")


def list_work(commands: Iterable[object], options: JobOptions) -> Work:
    if isinstance(commands, str | bytes | os.PathLike):
        raise InputError("expected a list of commands: for one use submit, and for a file submit_file")
    runs = []
    # A stage has one template, so a new one starts where a command has another number of words.
    for words, group in groupby(map(as_command, commands), lambda c: 0 if isinstance(c, bytes) else len(c)):
        rows: list[Row] = [
            (run_to_its_end(command),) if isinstance(command, bytes) else command for command in group
        ]
        template = line_template(options, {}, words or 1)
        if words:
            program = options.program(argv=tuple((word,) for word in range(words)))
            template = structs.replace(template, program=program)
        runs.append((template, rows))
    return _work("a list of commands", list_stages(runs, options), options, [rows for _, rows in runs])


def items_work(items: Iterable[object], command: object, options: JobOptions) -> Work:
    words, given = as_command(command), list(map(as_bytes, items))
    return _work("a list of items", item_stages(words, options, given, "the list"), options, (words, given))


def grid_work(params: Mapping[str, Iterable[object]], command: object, options: JobOptions) -> Work:
    if not isinstance(params, Mapping) or not params:
        raise InputError('a grid maps names to their values, as in {"n": [1, 2]}')
    choices = [[as_bytes(value) for value in _several(values)] for values in params.values()]
    if not 0 < (count := prod(map(len, choices))) <= MAX_GRID_ROWS:
        raise InputError(f"a grid has from 1 to {MAX_GRID_ROWS:,} combinations, not {count:,}")
    return _rows_work("a grid", tuple(params), list(product(*choices)), command, options)


def rows_work(table: Iterable[Mapping[str, object]], command: object, options: JobOptions) -> Work:
    given = list(table)
    if not given or not all(isinstance(row, Mapping) for row in given):
        raise InputError("a table is a file, or one or more rows that each map column names to values")
    columns = tuple(given[0])
    for number, row in enumerate(given, 1):
        if row.keys() != given[0].keys():
            raise InputError(f"row {number} has the columns {list(row)}, but the first has {list(columns)}")
    rows: list[Row] = [tuple(as_bytes(row[column]) for column in columns) for row in given]
    return _rows_work("a table", columns, rows, command, options)


def workflow_work(jobs: Mapping[str, object], options: JobOptions) -> Work:
    workflow = read_workflow(_node({"jobs": jobs}), options)
    work = structs.replace(workflow, source=f"{_SOURCE}: a workflow", notices=())
    return checked_work(work, ("a workflow", jobs), options)


def range_text(indices: Iterable[int] | str) -> str:
    if isinstance(indices, str):
        return indices
    if not isinstance(indices, Iterable):
        raise InputError(f"an array's indices are a range, a list or text like '1-100', not {indices!r}")
    if not isinstance(indices, range):
        return ",".join(map(str, indices))
    if not indices or indices.step < 0:
        raise InputError(f"an array's indices must rise, and there must be some: {indices} will not do")
    return f"{indices.start}-{indices[-1]}:{indices.step}"


def _rows_work(
    what: str, names: Iterable[object], rows: list[Row], command: object, options: JobOptions
) -> Work:
    words, columns = as_command(command), tuple(map(str, names))
    return _work(what, row_stages(words, options, columns, rows, what), options, (words, columns, rows))


def _work(what: str, stages: list[Stage], options: JobOptions, content: object) -> Work:
    """Values have no file's name to be known by, so only the same `content` resumes them."""
    return checked_work(Work(f"{_SOURCE}: {what}", stages), (what, content), options)


def _several(values: object) -> Iterable[object]:
    return values if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _node(value: object, key: str = "") -> YamlNode:
    """The node that the same value would give if it were read from YAML."""
    if isinstance(value, Mapping):
        entries = {str(name): _node(item, name) for name, item in value.items() if item is not None}
        return YamlNode(entries, _SOURCE, 0)
    if isinstance(value, list | tuple):
        return YamlNode([_node(item) for item in value], _SOURCE, 0)
    if isinstance(value, range):
        value = range_text(value)
    elif isinstance(value, bool):
        value = str(value)
    elif key in _DURATIONS and isinstance(value, int | float | timedelta):
        value = f"{as_duration(value):f}s"
    return YamlNode(os.fsdecode(as_bytes(value)), _SOURCE, 0, quoted=True)
