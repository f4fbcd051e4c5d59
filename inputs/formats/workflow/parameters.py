"""A workflow job's `table`, `each`, `param` and `array`."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from pilotage.core.errors import InputError
from pilotage.core.model.spec import Indices
from pilotage.core.text import printable
from pilotage.inputs.formats.workflow.sections import Section
from pilotage.inputs.options import values as parse
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.sweeps.factors import (
    Factor,
    array_factor,
    items_factor,
    lines_factor,
    param_factor,
    records_factor,
    table_factor,
    text_of,
    typed_param_factors,
)
from pilotage.inputs.sweeps.ranges import Numbers, Values, parse_array, parse_value, parse_values
from pilotage.inputs.sweeps.sweep import Sweep
from pilotage.inputs.text.reading import STDIN
from pilotage.inputs.text.yaml_text import YamlNode


def sweep_of(job: Section, options: JobOptions, as_rows: bool) -> tuple[Sweep, int | None]:
    """Also returns how many of its jobs may run at once. A plain job's sweep has no factors."""
    entries, factors, most = job.entries, [], None
    if "array" in entries:
        indices, most = job.value("array", _as_array)
        factors.append(array_factor(indices))
    if "max_running" in entries:
        most = options.max_running
    text = text_of(_commands(job), options) if job.has_columns else ""
    readers: dict[str, Callable[[YamlNode], list[Factor]]] = {
        "param": _params,
        "each": _items,
        "table": partial(_table, text=text, others=factors),
    }
    for key, read in readers.items():
        if key in entries:
            with parse.Reworded(partial(_fault, job, key)):
                factors += read(entries[key])
    with parse.Reworded(job.error):
        return Sweep(factors, options, text, as_rows), most


def _fault(job: Section, key: str, error: InputError) -> InputError:
    return job.error(f"{key}: {error}", key)


def _as_array(value: object) -> tuple[Indices, int | None]:
    return parse_array(",".join(parse.as_words(value)))


def _commands(job: Section) -> Iterator[bytes]:
    """The text under `run` and `gang`, with a placeholder that YAML took for a mapping put back."""
    nodes = [job.entries[key] for key in ("run", "gang") if key in job.entries]
    while nodes:
        if isinstance(value := nodes.pop().value, dict):
            yield from (os.fsencode(f"{{{key}}}") for key, node in value.items() if node.is_null)
            nodes += value.values()
        elif isinstance(value, list):
            nodes += value
        else:
            yield value.encode(errors="replace")


def _table(node: YamlNode, text: str, others: list[Factor]) -> list[Factor]:
    """A file, several files, or the rows themselves."""
    items, factors = node.items(), list[Factor]()
    if items and all(isinstance(item.value, str) for item in items):
        for item in items:
            factors.append(table_factor(_path(item), text, others + factors))
        return factors
    rows = [item.value for item in items if isinstance(item.value, dict)]
    if len(rows) < len(items) or not isinstance(node.value, list):
        raise InputError("it must be a file, or a list of rows like {sample: liver, dose: 2}")
    return [records_factor({name: _text(cell) for name, cell in row.items()} for row in rows)]


def _items(node: YamlNode) -> list[Factor]:
    """A file, or the items themselves."""
    if isinstance(node.value, str):
        return [lines_factor(_path(node))]
    if not isinstance(node.value, list) or not node.value:
        raise InputError("it must be a file that has one item on each line, or a list of items")
    return [items_factor([parse.as_nonblank(_text(item)) for item in node.value])]


def _params(node: YamlNode) -> list[Factor]:
    """A mapping, or words as for `--param`."""
    if not node.value:
        raise InputError("it names no parameter")
    if not isinstance(node.value, dict):
        return typed_param_factors(list(map(_text, node.items())))
    factors = []
    for name, given in node.value.items():
        shown = printable(name, 80)
        if given.is_null or not given.value:
            # To YAML, `{n: 1,2}` is `n: 1` and a parameter named `2`.
            raise InputError(f"'{shown}' has no values; put several in brackets, as in `n: [1, 2, 4]`")
        with parse.Reworded(partial(parse.OptionError, shown)):
            factors.append(param_factor(name, _values(given)))
    return factors


def _values(node: YamlNode) -> Values:
    if not isinstance(node.value, list):
        return parse_values([item.strip() for item in _text(node).split(b",")])
    with parse.Reworded(lambda error: InputError(f"{error}; to keep it as text, put it in quotes")):
        return Values(_listed_value(item, len(node.value) == 1) for item in node.value)


def _listed_value(node: YamlNode, is_alone: bool) -> bytes | Numbers:
    return _text(node) if node.quoted else parse_value(_text(node), is_alone=is_alone)


def _text(node: YamlNode) -> bytes:
    if not isinstance(node.value, str):
        raise InputError("each value must be text; quote it if it begins with [ or {")
    return parse.as_bytes(node.value)


def _path(node: YamlNode) -> str:
    path = os.fsdecode(parse.with_home(parse.as_nonblank(node.value)))
    if path == STDIN:
        raise InputError("a workflow cannot read stdin, so name a file")
    return path
