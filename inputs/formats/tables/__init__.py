"""CSV and TSV files as spreadsheets and people save them. Cells stay the text that was typed."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.model.spec import Row
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.inputs.formats.tables.figures import begins_with_units, find_totals, is_figure
from pilotage.inputs.formats.tables.layout import Layout, find_layout, names_in
from pilotage.inputs.formats.tables.records import FileRow, read_records
from pilotage.inputs.formats.tables.sections import refuse_further_jobs, refuse_second_table
from pilotage.inputs.placeholders.finding import canonical
from pilotage.inputs.text.invisible import invisible_notices
from pilotage.inputs.text.reading import InputFile, decode, encode, error_at, read_text, source_name

DELIMITERS = "\t,;|"
_FORMULA_ERROR = re.compile(rb"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!)")


class Table(NamedTuple):
    """A table's columns and rows, with what the user should hear of how it was read."""

    name: str
    columns: tuple[str, ...]
    """A column with no header has an empty name."""
    rows: list[Row]
    lines: Sequence[int]
    """Where each row starts."""
    notices: tuple[str, ...] = ()


def read_table(source: InputFile, wanted: frozenset[str] = frozenset()) -> Table:
    """`wanted` holds the canonical names in the command's braces, which help to tell title from header."""
    name, data = source_name(source), read_text(source)
    text, delimiters = decode(data), DELIMITERS
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text):  # Excel's way to name the delimiter.
        delimiters, text = hint[1], "\n" + text[hint.end() :]
    layout = find_layout(name, text, delimiters, wanted)
    header, columns = layout.header, _column_names(name, layout.header)
    used = {
        canonical(column): at for at, column in enumerate(columns) if column and canonical(column) in wanted
    }
    has_sections = any(title.is_heading for title in layout.titles)
    rows: list[Row] = []
    lines, remarks = [], list(_header_remarks(layout, wanted))
    records = read_records(name, text, layout.delimiter, after=header.line)
    for record in records:
        if record.is_comment:
            _refuse_doubtful_comment(name, record, columns)
        elif record.is_heading and (has_sections or record.follows_gap or len(columns) > 1):
            if not has_sections:
                problem = f"the section {printable(record.cells[0], 60)} begins here"
                raise error_at(name, record.line, f"{problem}; keep only the table whose rows are the jobs")
            refuse_further_jobs(name, record, records, used, rows)
            remarks.append((record.line, f"the table ends here, at {printable(record.cells[0], 60)}"))
        else:
            if record.follows_gap and rows and record.cells != header.cells:
                refuse_second_table(name, record, header, rows)
            rows.append(_row(name, record, columns, header))
            lines.append(record.line)
    if not rows:
        raise InputError(f"{name} has a header but no rows")
    table = Table(name, columns, rows, lines)
    _refuse_misreading(table, header, used)
    remarks += _empty_cells(table, used)
    notices = tuple(str(error_at(name, line, remark)) for line, remark in remarks)
    return table._replace(notices=notices + invisible_notices(data, name))


def _header_remarks(layout: Layout, wanted: frozenset[str]) -> Iterator[tuple[int, str]]:
    if layout.titles:
        yield layout.header.line, "this is the header; what is above it is taken for a title"
    elif not names_in(layout.header, wanted):
        columns = printable(", ".join(filter(None, layout.header.cells)), 200)
        yield layout.header.line, f"the command names no column; this line is taken for the header: {columns}"


def _empty_cells(table: Table, used: dict[str, int]) -> Iterator[tuple[int, str]]:
    for line, row in zip(table.lines, table.rows, strict=True):
        if b"" in row and (empty := [table.columns[at] for at in used.values() if not row[at]]):
            yield line, f"the column '{printable(empty[0], 80)}' is empty here, and the row is still a job"
            break


def _refuse_doubtful_comment(name: str, comment: FileRow, columns: tuple[str, ...]) -> None:
    if (
        len(comment.cells) >= len(columns)
        and not any(comment.cells[len(columns) :])
        and re.match(r"#[^\s#]", comment.cells[0])
    ):
        fix = "put a space after the # to skip it, or double quotes around its first cell to run it"
        raise error_at(name, comment.line, f"this row could be a comment or data; {fix}")


def _refuse_misreading(table: Table, header: FileRow, used: dict[str, int]) -> None:
    if not used and any(map(is_figure, table.columns)):
        problem = "this row has a number, and no column that the command names, so it seems to be data"
        raise error_at(table.name, header.line, f"{problem}; put a header above it, or name a column")
    if (at := find_totals(table.rows)) is not None:
        fix = "remove it or put `# ` before it; to keep it as a job, make it the first row"
        raise error_at(table.name, table.lines[at], f"this is a row of totals; {fix}")
    if begins_with_units(table.rows):
        fix = "remove it or put `# ` before it; to keep it as a job, move it down"
        raise error_at(table.name, table.lines[0], f"this is a row of units; {fix}")
    for column in used.values():
        for line, row in zip(table.lines, table.rows, strict=True):
            if row[column][:1] == b"#" and _FORMULA_ERROR.fullmatch(row[column]):
                cell = f"'{printable(table.columns[column], 80)}' is {decode(row[column])}"
                problem = f"{cell}, a formula's error"
                raise error_at(table.name, line, f"{problem}; mend the cell, or write a value such as NA")


def _column_names(name: str, header: FileRow) -> tuple[str, ...]:
    columns = [cell.strip() for cell in header.cells]
    seen = set()
    for column in filter(None, columns):
        if canonical(column) in seen:
            raise error_at(name, header.line, f"the header has the column '{printable(column, 80)}' twice")
        seen.add(canonical(column))
    while not columns[-1]:
        columns.pop()
    return tuple(columns)


def _row(name: str, record: FileRow, columns: tuple[str, ...], header: FileRow) -> Row:
    cells = record.cells
    if cells == header.cells:
        raise error_at(name, record.line, "the header is repeated here; remove the line")
    if len(cells) < len(columns) or any(cells[len(columns) :]):
        problem = f"the row has {plural(len(cells), 'cell')}, but the header on line {header.line} has"
        raise error_at(name, record.line, f"{problem} {len(columns)}")
    # What has no header, such as a row number, cannot reach the job and must not change its identity.
    return tuple(encode(cell) if column else b"" for column, cell in zip(columns, cells, strict=False))
