"""The lists that a sweep multiplies: a table, items, the values of a parameter, and an array's indices."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.model.spec import INDEX_COLUMN, Indices, Row
from pilotage.core.text import printable
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.values import Reworded, as_bytes, as_pairs
from pilotage.inputs.placeholders.finding import BUILT_IN, canonical
from pilotage.inputs.sweeps.product import RowList
from pilotage.inputs.sweeps.ranges import Numbers, Values, parse_values
from pilotage.inputs.text.invisible import invisible_notices, without_invisible_margins
from pilotage.inputs.text.reading import InputFile, decode, error_at, read_text, source_name

ITEM_PLACEHOLDERS = ("", "stem", "name")
"""The names of an item's three columns, in braces."""


class FactorKind(Enum):
    """In the order of a product, where the last changes fastest."""

    TABLE = auto()
    EACH = auto()
    PARAM = auto()
    ARRAY = auto()


class Factor(NamedTuple):
    """One of the lists that a sweep multiplies."""

    kind: FactorKind
    name: str
    """What messages call it."""
    columns: tuple[str, ...]
    rows: RowList
    lines: Sequence[int] | None = None
    """Where each row is in the file `name`."""
    notices: tuple[str, ...] = ()
    indices: Indices = ()
    """Those of an array."""

    @property
    def placeholders(self) -> dict[str, int]:
        """Each name that may stand in braces, with its column."""
        if self.kind is FactorKind.EACH:
            return {name: at for at, name in enumerate(ITEM_PLACEHOLDERS)}
        return {name: at for at, name in enumerate(self.columns) if name}

    def error(self, place: int, problem: object) -> InputError:
        """About the row at `place`."""
        if self.lines:
            return error_at(self.name, self.lines[place], problem)
        return InputError(f"{self.name}: {problem}")


def table_factor(source: InputFile, text: str, others: Iterable[Factor]) -> Factor:
    """The names in `text` that the other factors do not fill help to tell the table's header."""
    from pilotage.inputs.formats.tables import read_table

    filled = {canonical(name) for other in others for name in other.placeholders}
    wanted = frozenset(map(canonical, re.findall(r"(?<!\$)\{([^{}$,]+)\}", text))) - filled
    if wanted.issubset(BUILT_IN):
        wanted |= set(map(canonical, re.findall(r"\$\{?([^\W\d]\w*)", text))) - filled
    table = read_table(source, wanted)
    return Factor(FactorKind.TABLE, table.name, table.columns, table.rows, table.lines, table.notices)


def text_of(command: bytes | Iterable[bytes], options: JobOptions) -> str:
    """All that may name a column: the command, and the options."""
    texts = [command] if isinstance(command, bytes) else list(command)
    texts += [options.name or b"", options.cwd, options.stdout or b"", options.stderr or b""]
    texts += [*options.input, *options.output, *(text for _, text in (*options.env, *options.per_row))]
    return decode(b"\n".join(texts))


def records_factor(table: Iterable[object]) -> Factor:
    """From rows that each map the names of columns to values."""
    given = list(table)
    records = [row for row in given if isinstance(row, Mapping)]
    if not given or len(records) < len(given):
        raise InputError("a table is a file, or one or more rows that each map column names to values")
    columns = tuple(records[0])
    for number, row in enumerate(records, 1):
        if row.keys() != records[0].keys():
            raise InputError(f"row {number} has the columns {list(row)}, but the first has {list(columns)}")
    rows: list[Row] = [tuple(as_bytes(row[column]) for column in columns) for row in records]
    return Factor(FactorKind.TABLE, "a table", tuple(map(str, columns)), rows)


def lines_factor(source: InputFile) -> Factor:
    name, text = source_name(source), without_invisible_margins(read_text(source))
    lines = [line.strip() for line in text.split(b"\n")]
    if comment := re.search(rb"(?m)^[ \t]*#[^\s#]", text):
        fix = "put a space after the # to skip it, or a backslash before the # to run it"
        line = text.count(b"\n", 0, comment.start()) + 1
        raise error_at(name, line, f"this line could be a comment or data; {fix}")
    items = [line[line.startswith(b"\\#") :] for line in lines if line and not line.startswith(b"#")]
    if not items:
        raise InputError(f"{name} has only comments and blank lines")
    return items_factor(items)._replace(name=name, notices=invisible_notices(text, name))


def items_factor(items: Sequence[bytes]) -> Factor:
    """Every row has all three parts, so that using one more does not make other jobs."""
    names = (os.path.basename(item.rstrip(b"/")) for item in items)
    rows: list[Row] = [
        (item, os.path.splitext(last)[0], last) for item, last in zip(items, names, strict=True)
    ]
    return Factor(FactorKind.EACH, "the list", ("item", "", ""), rows)


def typed_param_factors(params: object) -> list[Factor]:
    """From words like NAME=a,b,c and NAME=1..20."""
    factors = []
    for name, text in as_pairs(params):
        with Reworded(lambda error: InputError(f"{printable(name, 80)}: {error}")):  # noqa: B023
            values = parse_values(text.split(b",")) if text else Values(())
        factors.append(param_factor(decode(name).strip(), values))
    return factors


def param_factor(name: str, values: Values) -> Factor:
    if not re.fullmatch(r"[^{}]+", name) or not values.pieces:
        raise InputError(f"'{printable(name)}' needs a name and values: write NAME=a,b,c")
    return Factor(FactorKind.PARAM, f"the parameter '{printable(name, 80)}'", (name,), values)


def array_factor(indices: Indices) -> Factor:
    rows = Values(Numbers(range(*bounds)) for bounds in indices)
    return Factor(FactorKind.ARRAY, "the array", (INDEX_COLUMN,), rows, indices=indices)
