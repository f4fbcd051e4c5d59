"""What a sheet may hold below its table: further sections, another table, or notes."""

from collections.abc import Iterable, Sequence

from pilotage.core.model.spec import Row
from pilotage.core.text import printable
from pilotage.inputs.formats.tables.figures import is_figure
from pilotage.inputs.formats.tables.records import ROWS_COMPARED, FileRow
from pilotage.inputs.placeholders.finding import canonical
from pilotage.inputs.text.reading import decode, encode, error_at


def refuse_second_table(name: str, record: FileRow, header: FileRow, rows: Sequence[Row]) -> None:
    """For a row that follows an empty one, and is unlike those above it."""
    above = [list(map(decode, row)) for row in rows[-ROWS_COMPARED:]]
    cells = record.cells
    shared = {canonical(cell) for cell in cells if cell} & set(map(canonical, header.cells))
    figures = [at for at, column in enumerate(zip(*above, strict=True)) if all(map(is_figure, column))]
    under_figures = [
        cells[at] for at in figures if at < len(cells) and cells[at] not in ("", "NA", "N/A", "-")
    ]
    is_title = record.filled == 1 and not any(row.count("") >= len(row) - 1 for row in above)
    is_header = len(shared) > 1 or (len(above) > 1 and under_figures and not any(map(is_figure, cells)))
    if is_title or is_header or (shared and canonical(cells[0]) == canonical(header.cells[0])):
        problem = f"'{printable(next(filter(None, cells)), 60)}' seems to begin a second table or a note"
        fix = "remove that part, or if it is data, the empty row above it"
        raise error_at(name, record.line, f"{problem}; {fix}")


def refuse_further_jobs(
    name: str, heading: FileRow, rest: Iterable[FileRow], used: dict[str, int], rows: Sequence[Row]
) -> None:
    """Later sections may be left out, unless they have other values for the `used` columns."""
    known = {tuple(row[at] for at in used.values()) for row in rows}
    places: list[int] | None = None
    is_first = True
    for record in rest:
        if record.is_comment:
            continue
        if record.is_heading:
            heading, places, is_first = record, None, True
            continue
        if is_first and (names := list(map(canonical, record.cells))) and used.keys() <= set(names):
            places = [names.index(column) for column in used]
        elif places is not None:
            values = tuple(encode("".join(record.cells[at : at + 1])) for at in places)
            if not used or values not in known:
                problem = f"the section {printable(heading.cells[0], 60)} is a second table"
                raise error_at(
                    name, heading.line, f"{problem}; keep only the section whose rows are the jobs"
                )
        is_first = False
