"""CSV in which users' text stays text."""

import csv
import re
import sys
from collections.abc import Iterable

from pilotage.core.text import printable

_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# Some spreadsheets split a cell at its semicolons.
_FORMULA_START = re.compile(r"""(^|;)(?=[ "]*[=+@-])""")


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_as_cell, row) for row in rows)


def _as_cell(value: object) -> object:
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        return _FORMULA_START.sub(r"\1'", printable(value))
    return value
