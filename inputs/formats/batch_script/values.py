"""The value of each flag, read as Slurm reads it."""

import os
import re
import signal
from itertools import pairwise
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import Export, TimeWarning
from pilotage.core.model.spec import Indices
from pilotage.core.text import printable
from pilotage.core.units import parse_ranges
from pilotage.inputs.options.values import MAX_COUNT, MAX_SECONDS
from pilotage.inputs.sweeps.ranges import refuse_too_many

_MOST_OVERLAPPING = 1_000_000
_TIME_FORMS = "MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]"
_EXPORTED = re.compile(rb"""(?:"[^"]*"|'[^']*'|[^,])+""")


class ArrayRequest(NamedTuple):
    """The value of `--array`. `throttle` is its %N."""

    indices: Indices
    throttle: int | None
    step: int
    """For SLURM_ARRAY_TASK_STEP: as under Slurm, the first step that is written in any range."""


def _matched(pattern: str, text: str, expected: str) -> re.Match[str]:
    if (match := re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)) is None:
        raise InputError(f"'{printable(text, 80)}' is not {expected}")
    return match


def _bounded(number: int, text: str, least: int = 0, most: int = MAX_COUNT) -> int:
    if not least <= number <= most:
        raise InputError(f"'{printable(text, 80)}' is too {'small' if number < least else 'large'}")
    return number


def as_number(text: str, most: int = MAX_COUNT) -> int:
    return _bounded(int(_matched(r"\s*\+?\d{1,18}", text, "a whole number")[0]), text, most=most)


def as_positive(text: str) -> int:
    return _bounded(as_number(text), text, least=1)


def as_nice(text: str | None) -> int:
    return 100 if text is None else int(_matched(r"[-+]?\d{1,9}", text, "a whole number")[0])


def as_switch(text: str | None) -> bool:
    return text is None or bool(as_number(text))


def as_nodes(text: str) -> tuple[int, int]:
    """The least and the most."""
    least, most = _matched(r"(\d+)(?:-(\d+))?", text, "a number of nodes, such as 2 or 2-4").groups()
    return as_positive(least), _bounded(as_number(most or least), text, least=int(least))


def as_mebibytes(text: str) -> int:
    number, unit = _matched(r"(\d{1,18})(?:([KMGT])B?)?", text, "a size, such as 500M or 4G").groups()
    return _bounded(-(-(int(number) << 10 * "KMGT".index((unit or "M").upper())) // 1024), text)


def as_seconds(text: str) -> float | None:
    """Rounded up to whole minutes. None is no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return None
    days, clock = _matched(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, _TIME_FORMS).groups()
    fields = [*map(int, clock.split(":"))]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = int(days or 0) * 86400 + sum(field * unit for field, unit in zip(fields, units, strict=False))
    return min(-(-seconds // 60) * 60.0, MAX_SECONDS) or None


def as_gpu_count(text: str) -> int:
    """From `2`, `a100:2` or a list of such."""
    items = (_matched(r"(?:[\w.-]+:)?(\d+)", item, "[TYPE:]NUMBER") for item in text.split(","))
    return _bounded(sum(as_number(item[1]) for item in items), text)


def as_gres_count(text: str) -> int:
    """The GPUs for each node. No other generic resource can be given to a job."""
    if text.lower() == "none":
        return 0
    pattern = r"(?:gres[:/])?gpu(?::(?!\d+$)[\w.-]+)?(?::(\d+))?"
    items = (_matched(pattern, item, "honoured; only gpu[:TYPE][:N] is") for item in text.split(","))
    return _bounded(sum(as_number(item[1] or "1") for item in items), text)


def as_append(text: str) -> bool:
    return _matched(r"[at].*", text, "append or truncate")[0][0] in "aA"


def as_begin(text: str) -> None:
    _matched(r"now(?:\+0+[a-z]*)?", text, "honoured; only 'now' is, since a job starts as soon as it can")


def as_warning(text: str) -> TimeWarning:
    pattern = r"(?:([BR]{1,2}):)?(?:SIG)?(\w{1,9})(?:@(\d{1,5}))?"
    targets, name, lead = _matched(pattern, text, "[B:]SIGNAL[@SECONDS]").groups()
    number = int(name) if name.isdigit() else signal.Signals.__members__.get(f"SIG{name.upper()}", 0)
    if not 0 < number < signal.NSIG:
        raise InputError(f"'{name}' is not a signal")
    if int(lead or 0) > 65535:
        raise InputError(f"{lead} is more than 65535 seconds")
    return TimeWarning(int(number), int(lead or 60), "B" in (targets or "").upper())


def as_export(text: str) -> Export:
    items = _EXPORTED.findall(given := os.fsencode(text))
    words = {item.upper() for item in items}
    if words & {b"NONE", b"NIL"} and len(items) > 1:
        raise InputError("NONE cannot be combined with anything else")
    pairs = [item.partition(b"=") for item in items if item.upper() not in (b"ALL", b"NONE", b"NIL")]
    names = tuple(name for name, equals, _ in pairs if not equals)
    values = tuple((name, value) for name, equals, value in pairs if equals and name)
    return Export(given, b"ALL" in words, names, values)


def as_array(text: str) -> ArrayRequest:
    """The indices are a set, and are run in rising order."""
    listed, _, throttle = text.partition("%")
    ranges = parse_ranges(listed.removeprefix("[").removesuffix("]").removesuffix(","))
    step = next((each.step for each, item in zip(ranges, listed.split(","), strict=False) if ":" in item), 1)
    ranges.sort(key=lambda each: each.start)
    refuse_too_many(count := sum(map(len, ranges)))
    if any(earlier[-1] >= later.start for earlier, later in pairwise(ranges)):
        if count > _MOST_OVERLAPPING:
            raise InputError(f"ranges that overlap may hold at most {_MOST_OVERLAPPING:,} indices")
        ranges = [range(index, index + 1) for index in sorted(set().union(*ranges))]
    return ArrayRequest(_joined(ranges), as_number(throttle or "0") or None, step)


def _joined(ranges: list[range]) -> Indices:
    """Single indices that continue the range before them become part of it."""
    joined = [ranges[0]]
    for each in ranges[1:]:
        last = joined[-1]
        step = last.step if len(last) > 1 else each.start - last.start
        if each.start == last[-1] + step and (len(each) == 1 or each.step == step):
            joined[-1] = range(last.start, each[-1] + 1, step)
        else:
            joined.append(each)
    return tuple((each.start, each[-1] + 1, each.step) for each in joined)
