"""CSV and TSV files as spreadsheets and people save them. Cells stay the text that was typed."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.spec import Row
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.formats.placeholders import canonical
from pilotage.formats.text import Source, decode, encode, error_at, read_text, source_name

DELIMITERS = "\t,;|"
_HEADER_WITHIN = 20
"""The header is one of this many first rows, not counting empty ones and comments."""


class Table(NamedTuple):
    name: str
    columns: tuple[str, ...]
    """"" for a column with no header."""
    rows: list[Row]
    lines: Sequence[int]
    """Where each row starts."""
    notices: tuple[str, ...] = ()


class _Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell)


class _Layout(NamedTuple):
    delimiter: str
    header: _Record
    titles: list[_Record]
    evidence: tuple[int, bool, bool, int]
    """Columns that the command names; it has several; the rows agree with it; it comes early."""


def read_table(source: Source, wanted: frozenset[str] = frozenset()) -> Table:
    """`wanted` holds the canonical names in the command's braces, which help to tell title from header."""
    name, text = source_name(source), decode(read_text(source))
    delimiters = DELIMITERS
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text):  # Excel's way to name the delimiter.
        delimiters, text = hint[1], "\n" + text[hint.end() :]
    layout = _find_layout(name, text, delimiters, wanted)
    columns = _column_names(name, layout.header)
    rows, lines = [], []
    for record in _records(name, text, layout.delimiter, after=layout.header.line):
        rows.append(_row(name, record, columns, layout.header))
        lines.append(record.line)
    if not rows:
        raise InputError(f"{name} has a header but no rows")
    notices = [f"{name}: line {layout.header.line} is the header; what is above it is taken for a title"]
    return Table(name, columns, rows, lines, tuple(notices if layout.titles else ()))


def _records(name: str, text: str, delimiter: str, after: int = 0) -> Iterator[_Record]:
    """Rows that start below line `after`, but for empty ones and comments."""
    start: int | None = None

    def lines() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(io.StringIO(text, newline="\n"), 1):
            if start is None:  # Inside a quoted cell, # is text.
                if line.lstrip(" ").startswith("#"):
                    continue
                start = number
            yield line

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            record, start = _Record(start or 0, [cell.strip(" \xa0") for cell in cells]), None
            if record.line > after and any(cell.strip() for cell in record.cells):
                yield record
    except csv.Error as error:
        raise error_at(name, start or 1, f"a cell has a stray quote or line break ({error})") from None


def _find_layout(name: str, text: str, delimiters: str, wanted: frozenset[str]) -> _Layout:
    layouts: list[_Layout] = []
    errors: list[InputError] = []
    for delimiter in delimiters:
        records: list[_Record] = []
        try:
            for record in islice(_records(name, text, delimiter), 2 * _HEADER_WITHIN):
                records.append(record)
        except InputError as error:
            errors.append(error)
        layouts += _layouts(delimiter, records, wanted)
    if not layouts:
        raise errors[0] if errors else InputError(f"{name} has only comments and empty rows")
    return max(layouts, key=lambda layout: layout.evidence)


def _layouts(delimiter: str, records: list[_Record], wanted: frozenset[str]) -> Iterator[_Layout]:
    """A title is narrower than the header below it, unless the command names that header's columns."""
    for at, header in enumerate(records[:_HEADER_WITHIN]):
        named = len(wanted & {canonical(cell) for cell in header.cells})
        titles, below = records[:at], records[at + 1 :]
        regular = all(len(record.cells) == len(header.cells) for record in below)
        looks_like_title = all(title.filled == 1 < header.filled for title in titles)
        if not titles or named or (looks_like_title and regular and below):
            yield _Layout(delimiter, header, titles, (named, header.filled > 1, regular, -at))


def _column_names(name: str, header: _Record) -> tuple[str, ...]:
    columns = [cell.strip() for cell in header.cells]
    seen = set()
    for column in filter(None, columns):
        if canonical(column) in seen:
            raise error_at(name, header.line, f"the header has the column '{printable(column, 80)}' twice")
        seen.add(canonical(column))
    while not columns[-1]:
        columns.pop()
    return tuple(columns)


def _row(name: str, record: _Record, columns: tuple[str, ...], header: _Record) -> Row:
    cells = record.cells
    if cells == header.cells:
        raise error_at(name, record.line, "the header is repeated here; remove the line")
    if len(cells) < len(columns) or any(cells[len(columns) :]):
        problem = f"the row has {plural(len(cells), 'cell')}, but the header on line {header.line} has"
        raise error_at(name, record.line, f"{problem} {len(columns)}")
    # What has no header, such as a row number, cannot reach the job and must not change its identity.
    return tuple(encode(cell) if column else b"" for column, cell in zip(columns, cells, strict=False))
