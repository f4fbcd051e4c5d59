"""Which delimiter a table has, and which of its rows is the header."""

from collections.abc import Iterator
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.inputs.formats.tables.records import ROWS_COMPARED, FileRow, read_records
from pilotage.inputs.placeholders.finding import BUILT_IN, canonical

_HEADER_WITHIN = 100
"""The header is one of this many first rows, not counting empty ones and comments."""


class Layout(NamedTuple):
    """One way to read a table: with this delimiter, this header, and these rows above it."""

    delimiter: str
    header: FileRow
    titles: list[FileRow]
    evidence: tuple[int, bool, bool, int]
    """How many of the command's columns it has, whether it has several, whether the rows agree with it,
    and how early it comes."""


def find_layout(name: str, text: str, delimiters: str, wanted: frozenset[str]) -> Layout:
    layouts: list[Layout] = []
    errors: list[InputError] = []
    for delimiter in delimiters:
        records: list[FileRow] = []
        comment = None
        try:
            for record in read_records(name, text, delimiter):
                if not record.is_comment:
                    records.append(record)
                elif not records:
                    comment = record
                if len(records) == _HEADER_WITHIN + ROWS_COMPARED:
                    break
        except InputError as error:
            errors.append(error)
        layouts += _layouts(delimiter, records, wanted)
        if comment and records:
            layouts += _commented_layout(delimiter, comment, records, wanted)
    if not layouts:
        raise errors[0] if errors else InputError(f"{name} has only comments and empty rows")
    return max(layouts, key=lambda layout: layout.evidence)


def _layouts(delimiter: str, records: list[FileRow], wanted: frozenset[str]) -> Iterator[Layout]:
    """A title is narrower than the header below it, unless the command names that header's columns."""
    for at, header in enumerate(records[:_HEADER_WITHIN]):
        named = names_in(header, wanted)
        titles, below = records[:at], records[at + 1 : at + 1 + ROWS_COMPARED]
        if titles and not named and any(title.filled > 1 for title in titles):
            continue
        regular = all(len(record.cells) == len(header.cells) for record in below)
        looks_like_title = all(title.filled == 1 < header.filled for title in titles)
        if (
            not titles
            or (named and not _is_data(header, titles, wanted))
            or (looks_like_title and regular and below)
        ):
            yield Layout(delimiter, header, titles, (len(named), header.filled > 1, regular, -at))


def names_in(record: FileRow, wanted: frozenset[str]) -> frozenset[str]:
    return wanted.intersection(map(canonical, record.cells))


def _is_data(row: FileRow, above: list[FileRow], wanted: frozenset[str]) -> bool:
    """Whether a row that has some of the command's names merely goes on from the rows above it."""
    named = names_in(row, wanted).difference(BUILT_IN)
    if not named:  # The command needs no column for {index}.
        return not above[-1].is_heading and any(other.filled >= row.filled for other in above)
    peers, later = [], row
    for other in reversed(above):
        if (later.follows_gap and not names_in(other, wanted)) or other.is_heading:
            break
        peers += [other] * (other.filled >= row.filled)
        later = other
    return any(names_in(peer, wanted) for peer in peers) or (len(peers) > 1 and len(named) == 1)


def _commented_layout(
    delimiter: str, comment: FileRow, records: list[FileRow], wanted: frozenset[str]
) -> Iterator[Layout]:
    """A header like `#chrom,start`. It loses to any other that has as many of the command's names."""
    header = FileRow(comment.line, [comment.cells[0].lstrip("# "), *comment.cells[1:]])
    named = len(names_in(header, wanted))
    if named and len(header.cells) == len(records[0].cells):
        yield Layout(delimiter, header, [], (named, False, False, -_HEADER_WITHIN))
