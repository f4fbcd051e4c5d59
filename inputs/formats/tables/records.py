"""A table's text as rows of cells."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.inputs.text.reading import error_at

ROWS_COMPARED = 20
"""This many rows are enough to tell what a table's rows look like."""
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*--)[-|: ]+\n?")


class FileRow(NamedTuple):
    """One row of the file, whether it is a header, data or a comment."""

    line: int
    cells: list[str]
    is_comment: bool = False
    follows_gap: bool = False
    """An empty row comes before it."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_heading(self) -> bool:
        """Of a section, as `[Data]` is in a sequencer's sample sheet."""
        first = self.cells[0]
        return first.startswith("[") and self.filled == 1 and bool(re.fullmatch(r"\[[^\W\d][\w -]*\]", first))


def read_records(name: str, text: str, delimiter: str, after: int = 0) -> Iterator[FileRow]:
    """Rows and comments that start below line `after`, but for empty rows and Markdown's rules."""
    start: int | None = None
    gap = False
    typed: list[str] = []
    comments: list[FileRow] = []

    def lines() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(io.StringIO(text, newline="\n"), 1):
            if start is None:  # Inside a quoted cell, # is text.
                if line.lstrip(" ").startswith("#"):
                    cells = [cell.strip() for cell in line.lstrip(" ").split(delimiter)]
                    comments.extend([FileRow(number, cells, is_comment=True)] * (number > after))
                    continue
                start = number
            typed.append(line)
            yield line

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            record, start = FileRow(start or 0, _trimmed(cells, line := "".join(typed)), False, gap), None
            yield from comments
            comments.clear()
            typed.clear()
            gap = not any(map(str.strip, cells))
            if record.line > after and not gap and not _MARKDOWN_RULE.fullmatch(line):
                yield record
        yield from comments
    except csv.Error as error:
        if "limit" in str(error):
            problem = f"a cell is longer than {csv.field_size_limit():,} characters, or a quote is not closed"
            raise error_at(name, start or 1, problem) from None
        raise error_at(name, start or 1, f"a cell has a stray quote or line break ({error})") from None


def _trimmed(cells: list[str], line: str) -> list[str]:
    """The cells without the spaces around them, unless those are inside quotes."""
    if '"' not in line:
        return [cell.strip(" \xa0") for cell in cells]
    return [cell if '"{}"'.format(cell.replace('"', '""')) in line else cell.strip(" \xa0") for cell in cells]
