"""Numbers as spreadsheets show them, and the rows that give their units or add them up."""

import re
from collections.abc import Sequence

from pilotage.core.model.spec import Row
from pilotage.inputs.formats.tables.records import ROWS_COMPARED
from pilotage.inputs.text.reading import decode

_FIGURE = re.compile(
    r"([-\u2212(]?)[$€£¥]? ?([0-9][0-9.,'\u2019 \xa0\u202f]*|\.[0-9]+)([eE][-+]?[0-9]+)? ?[%$€£¥]?\)?"
)
_LABEL = re.compile(
    r"(?i)\b(?:(?:sub)?tota(?:l[esi]?|les|al|ux)|sum(?:s|m[ae]|a)?|somm?[ae]|gesamt\w*|insgesamt|overall|razem"
    r"|итого|всего)\b|^all$|[合总總][计計]|합계"
)
_UNIT = re.compile(
    r"|[-\u2013%°$€£]|\(\D.*\)|\[\D.*\]|(?i:units?)"
    r"|(?:[pnuµμmckKMGT]i?)?(?:[msglLMBbKVWJ]|bp|eV|Hz|Pa|mol|Da|°[CF]|h|min|sec|days?|years?)(?:/\w+)?"
)
_LAST_ROWS = 3
"""A row of totals may have others below it, such as the means."""


def is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def begins_with_units(rows: Sequence[Row]) -> bool:
    """The first row has only units and gaps, and a unit stands over a column of numbers."""
    cells, below = list(map(decode, rows[0])), rows[1:ROWS_COMPARED]
    if len(cells) < 2 or not below or not all(map(_UNIT.fullmatch, cells)):
        return False
    return any(cell and all(is_figure(decode(row[at])) for row in below) for at, cell in enumerate(cells))


def find_totals(rows: Sequence[Row]) -> int | None:
    """The position of a row near the end that is labelled as a total, or not at all, and holds a sum."""
    for at in range(max(len(rows) - _LAST_ROWS, 1), len(rows)):
        cells = list(map(decode, rows[at]))
        sums = (_is_sum(cell, rows, at, column) for column, cell in enumerate(cells))
        if any(map(_LABEL.search, cells)) and any(sums):
            return at
    last = len(rows) - 1
    sums = (_is_sum(decode(cell), rows, last, column) for column, cell in enumerate(rows[last]) if cell)
    return last if last > 1 and _lacks_label(rows) and all(sums) else None


def _lacks_label(rows: Sequence[Row]) -> bool:
    empty = [column for column, cell in enumerate(rows[-1]) if not cell]
    return any(rows[-1]) and any(all(row[column] for row in rows[:-1]) for column in empty)


def _is_sum(cell: str, rows: Sequence[Row], at: int, column: int) -> bool:
    if cell.upper().startswith(("=SUM", "=SUBTOTAL")):
        return True
    for point in ".," if is_figure(cell) else "":
        terms = [term for row in rows[:at] if (term := _value(decode(row[column]), point))]
        if terms and (total := _value(cell, point)):
            rounding = total[1] + sum(error for _, error in terms)
            if abs(sum(value for value, _ in terms) - total[0]) <= rounding + abs(total[0]) * 1e-12:
                return True
    return False


def _value(cell: str, point: str) -> tuple[float, float] | None:
    """With `point` as the decimal mark: the number, and how far off it may be for being rounded."""
    if (match := _FIGURE.fullmatch(cell)) is None:
        return None
    whole, _, fraction = match[2].strip().partition(point)
    if not re.fullmatch(r"[0-9]*|[0-9]{1,3}(?:\D[0-9]{2,3})*\D[0-9]{3}", whole) or re.search(r"\D", fraction):
        return None
    digits, exponent = re.sub(r"\D", "", whole), match[3] or ""
    error = float(f"0.{'0' * len(fraction)}5{exponent}") if fraction else 0.0
    return float(f"{'-' * bool(match[1])}{digits}.{fraction}{exponent}"), error
