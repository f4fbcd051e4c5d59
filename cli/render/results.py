"""What `results` prints."""

import json
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile

from pilotage.cli.render.console import print_table
from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.core.units import format_duration, format_size
from pilotage.tables.results import ResultRow
from pilotage.tables.spool import RecordSpool

_MOST_COLUMNS = 16_384  # As in a spreadsheet.
_WIDEST_CELL = 60
_FOR_PEOPLE: dict[str, tuple[str, Callable[[float], str]]] = {
    "seconds": ("time", format_duration),
    "max_rss_bytes": ("memory", format_size),
}


def print_json_rows(rows: Iterable[ResultRow]) -> None:
    for row in rows:
        try:
            line = json.dumps(row, allow_nan=False)
        except ValueError:  # JSON has no NaN or Infinity, although Python prints them.
            line = json.dumps(json.loads(json.dumps(row), parse_constant=lambda _: None))
        sys.stdout.write(line + "\n")


def in_columns(rows: Iterable[ResultRow]) -> Iterator[Sequence[object]]:
    """The header, and then each row's cells. The last job may bring a new column, so all are read first."""
    columns: dict[str, None] = {}
    leading: dict[str, None] = {}  # Parameters stand before the results, whichever job brings them.
    with RecordSpool[str]() as spool:
        places = array("q")
        for row in rows:
            columns |= dict.fromkeys(row)
            leading |= dict.fromkeys(takewhile(lambda name: name != "state", row))
            if len(columns) > _MOST_COLUMNS:
                raise InputError(
                    f"job {row['id']} brings the table past {_MOST_COLUMNS:,} columns: use --json"
                )
            places.append(spool.add(json.dumps(row)))
        columns = leading | columns
        yield list(columns or ("id", "job_batch", "state", "seconds", "max_rss_bytes"))
        for row in map(json.loads, spool.read(places)):
            yield [_flat(row.get(name)) for name in columns]


def _flat(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def print_results(rows: Iterable[ResultRow]) -> None:
    table = in_columns(rows)
    names = list(map(str, next(table)))
    headings = {name: heading for name, (heading, _) in _FOR_PEOPLE.items() if heading not in names}
    header = [headings.get(name) or printable(name) for name in names]
    print_table(header, (list(map(_shown, names, cells)) for cells in table))


def _shown(column: str, value: object) -> object:
    if column in _FOR_PEOPLE and isinstance(value, int | float):
        return _FOR_PEOPLE[column][1](value)
    return printable(value, _WIDEST_CELL) if isinstance(value, str) else value
