"""CSV and TSV files as spreadsheets and people save them. Cells stay the text that was typed."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.spec import Row
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.formats.invisible import invisible_notices
from pilotage.formats.placeholders import canonical
from pilotage.formats.text import Source, decode, encode, error_at, read_text, source_name

DELIMITERS = "\t,;|"
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*--)[-|: ]+\n?")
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
    is_comment: bool = False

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
    name, data = source_name(source), read_text(source)
    text, delimiters = decode(data), DELIMITERS
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text):  # Excel's way to name the delimiter.
        delimiters, text = hint[1], "\n" + text[hint.end() :]
    layout = _find_layout(name, text, delimiters, wanted)
    columns = _column_names(name, layout.header)
    rows, lines, comments = [], [], []
    for record in _records(name, text, layout.delimiter, after=layout.header.line):
        if record.is_comment:
            comments.append(record)
        else:
            rows.append(_row(name, record, columns, layout.header))
            lines.append(record.line)
    if not rows:
        raise InputError(f"{name} has a header but no rows")
    table = Table(name, columns, rows, lines)
    doubts = [*_header_doubts(table, layout, wanted), *_row_doubts(table, comments, wanted)]
    notices = tuple(str(error_at(name, line, doubt)) for line, doubt in doubts)
    return table._replace(notices=notices + invisible_notices(data, name))


def _header_doubts(table: Table, layout: _Layout, wanted: frozenset[str]) -> Iterator[tuple[int, str]]:
    if layout.titles:
        yield layout.header.line, "this is the header; what is above it is taken for a title"
    elif not wanted & set(map(canonical, table.columns)):
        columns = printable(", ".join(filter(None, table.columns)), 200)
        yield layout.header.line, f"the command names no column; this line is taken for the header: {columns}"


def _row_doubts(table: Table, comments: list[_Record], wanted: frozenset[str]) -> Iterator[tuple[int, str]]:
    """The first of each kind of row that may not be what it seems."""
    for comment in comments:
        if len(comment.cells) == len(table.columns) and re.match(r"#[^\s#]", comment.cells[0]):
            yield comment.line, "this row is skipped as a comment; if it is data, quote its first cell"
            break
    used = [at for at, column in enumerate(table.columns) if column and canonical(column) in wanted]
    for line, row in zip(table.lines, table.rows, strict=True):
        if b"" in row and (empty := [table.columns[at] for at in used if not row[at]]):
            yield line, f"the column '{printable(empty[0], 80)}' is empty here, and the row is still a job"
            break
    if re.fullmatch(rb"(?i)(?:grand )?(?:totals?|sum):?", table.rows[-1][0]):
        yield table.lines[-1], "this looks like a row of totals, and is a job like the others"


def _records(name: str, text: str, delimiter: str, after: int = 0) -> Iterator[_Record]:
    """Rows and comments that start below line `after`, but for empty rows and Markdown's rules."""
    start: int | None = None
    typed: list[str] = []
    comments: list[_Record] = []

    def lines() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(io.StringIO(text, newline="\n"), 1):
            if start is None:  # Inside a quoted cell, # is text.
                if line.lstrip(" ").startswith("#"):
                    cells = [cell.strip() for cell in line.lstrip(" ").split(delimiter)]
                    comments.extend([_Record(number, cells, is_comment=True)] * (number > after))
                    continue
                start = number
            typed.append(line)
            yield line

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            record, start = _Record(start or 0, _trimmed(cells, line := "".join(typed))), None
            yield from comments
            comments.clear()
            typed.clear()
            if record.line > after and any(map(str.strip, cells)) and not _MARKDOWN_RULE.fullmatch(line):
                yield record
        yield from comments
    except csv.Error as error:
        if "limit" in str(error):
            problem = f"a cell is longer than {csv.field_size_limit():,} characters, or a quote is not closed"
            raise error_at(name, start or 1, problem) from None
        raise error_at(name, start or 1, f"a cell has a stray quote or line break ({error})") from None


def _trimmed(cells: list[str], line: str) -> list[str]:
    """Less the spaces around them, unless those are inside quotes."""
    if '"' not in line:
        return [cell.strip(" \xa0") for cell in cells]
    return [cell if '"{}"'.format(cell.replace('"', '""')) in line else cell.strip(" \xa0") for cell in cells]


def _find_layout(name: str, text: str, delimiters: str, wanted: frozenset[str]) -> _Layout:
    layouts: list[_Layout] = []
    errors: list[InputError] = []
    for delimiter in delimiters:
        records: list[_Record] = []
        comment = None
        try:
            for record in _records(name, text, delimiter):
                if not record.is_comment:
                    records.append(record)
                elif not records:
                    comment = record
                if len(records) == 2 * _HEADER_WITHIN:
                    break
        except InputError as error:
            errors.append(error)
        layouts += _layouts(delimiter, records, wanted)
        if comment and records:
            layouts += _commented_layout(delimiter, comment, records, wanted)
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


def _commented_layout(
    delimiter: str, comment: _Record, records: list[_Record], wanted: frozenset[str]
) -> Iterator[_Layout]:
    """A header like `#chrom,start`. It loses to any other that has as many of the command's names."""
    header = _Record(comment.line, [comment.cells[0].lstrip("# "), *comment.cells[1:]])
    named = len(wanted & {canonical(cell) for cell in header.cells})
    if named and len(header.cells) == len(records[0].cells):
        yield _Layout(delimiter, header, [], (named, False, False, -_HEADER_WITHIN))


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
