"""Parametric jobs: the series of values, and one job's attributes with its values put in."""

import math
import re
from collections.abc import Mapping

from pilotage.core.text import printable
from pilotage.inputs.formats.jdl.syntax import Attribute, Value

MAX_JOBS = 100_000
JOB_ID_MARK = "\0"
"""Stands for `%j` until the job has its ID. No text has a NUL of its own."""

Parameter = str | tuple[str, ...]
SERIES_ATTRIBUTE = re.compile(r"Parameter(?:s|Start|Step|Factor)(\..+)?")
_BLANK = re.compile(r"%[snj]|%\([\w.-]+\)s")


def read_series(attributes: Mapping[str, Attribute]) -> dict[str, list[Parameter]]:
    """Each series of values, by what follows `Parameters` in its name: "" or ".x". There may be none."""
    named = {name: match[1] or "" for name in attributes if (match := SERIES_ATTRIBUTE.fullmatch(name))}
    if not named:
        return {}
    if "Parameters" not in attributes:
        raise attributes[next(iter(named))].error("it needs Parameters too, as a list or the number of jobs")
    series = {"": _values(attributes, "", None)}
    for suffix in sorted(set(named.values()) - {""}):
        series[suffix] = _values(attributes, suffix, len(series[""]))
    return series


def _values(attributes: Mapping[str, Attribute], suffix: str, count: int | None) -> list[Parameter]:
    given = attributes.get(f"Parameters{suffix}")
    if given is None:
        return _computed(attributes, suffix, count or 0)
    items = given.value
    is_count = isinstance(items, str) and "," not in items
    if isinstance(items, dict) or (is_count and not re.fullmatch(r"\s*[0-9]{1,18}\s*", str(items))):
        raise given.error("write the number of jobs, or a {list} of values")
    length = int(str(items)) if is_count else len(items := _items(given, items))
    if not 1 <= length <= MAX_JOBS:
        raise given.error(f"it gives {length:,} jobs, and a file may give from 1 to {MAX_JOBS:,}")
    if count not in (None, length):
        raise given.error(f"its length is {length:,}, but that of Parameters is {count:,}")
    if is_count:
        return _computed(attributes, suffix, length)
    return [
        item if isinstance(item, str) else tuple(_text(given, each) for each in _items(given, item))
        for item in items
    ]


def _computed(attributes: Mapping[str, Attribute], suffix: str, count: int) -> list[Parameter]:
    terms = [attributes.get(f"Parameter{word}{suffix}") for word in ("Start", "Step", "Factor")]
    value, step, factor = map(_number, terms, (1, 0, 1))
    if any(isinstance(number, float) for number in (step, factor)):
        value = float(value)
    values: list[Parameter] = []
    for _ in range(count):
        if abs(value) > 1e300:
            raise next(filter(None, reversed(terms))).error("the series outgrows 1e300")
        values.append(str(value))
        value = value * factor + step
    return values


def _number(attribute: Attribute | None, default: int) -> float:
    if attribute is None:
        return default
    text = _text(attribute, attribute.value).strip()
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        return int(text)
    if re.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?", text) and math.isfinite(
        float(text)
    ):
        return float(text)
    raise attribute.error(f"'{printable(text, 60)}' is not a number")


def _text(attribute: Attribute, value: Value) -> str:
    if not isinstance(value, str):
        raise attribute.error(
            f"expected one value, not a {'list' if isinstance(value, tuple) else 'section'}"
        )
    return value


def _items(attribute: Attribute, value: Value, separator: str = ",") -> tuple[Value, ...]:
    if isinstance(value, dict):
        raise attribute.error("expected a list, not a section")
    return tuple(map(str.strip, re.split(separator, value))) if isinstance(value, str) else value


class JobAttributes:
    """The attributes of one job of a file, with its parameters filled in."""

    def __init__(
        self, attributes: Mapping[str, Attribute], series: Mapping[str, list[Parameter]], number: int
    ) -> None:
        self.attributes = attributes
        self._blanks: dict[str, Parameter] = {"%j": JOB_ID_MARK}
        self.parameters: dict[str, str] = {}
        for suffix, values in series.items():
            self._blanks[f"%({suffix[1:]})s" if suffix else "%s"] = values[number]
            self.parameters[f"Parameter{suffix}"] = _joined(values[number])
        if series:
            self._blanks["%n"] = str(number).zfill(len(str(len(series[""]) - 1)))

    def text(self, name: str) -> str:
        """Empty if it is not given."""
        attribute = self.attributes.get(name)
        return "" if attribute is None else self._filled(attribute, attribute.value)

    def items(self, name: str, separator: str = ",") -> list[str]:
        """Without empty ones. An item that is only a parameter, whose value is a list, becomes that list."""
        if (attribute := self.attributes.get(name)) is None:
            return []
        found: list[str] = []
        for item in _items(attribute, attribute.value, separator):
            value = self._blanks.get(_text(attribute, item))
            found += value if isinstance(value, tuple) else [self._filled(attribute, item)]
        return list(filter(str.strip, found))

    def _filled(self, attribute: Attribute, value: Value) -> str:
        def fill(blank: re.Match[str]) -> str:
            if self.parameters and blank[0] not in self._blanks:
                raise attribute.error(f"{printable(blank[0])} needs Parameters.{printable(blank[0][2:-2])}")
            return _joined(self._blanks.get(blank[0], blank[0])).replace("%j", JOB_ID_MARK)

        return _BLANK.sub(fill, _text(attribute, value))


def _joined(parameter: Parameter) -> str:
    return parameter if isinstance(parameter, str) else ",".join(parameter)
