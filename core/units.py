"""Durations, sizes, amounts and ranges, as users type and read them."""

import re

from pilotage.core.errors import InputError

# Stored and sent as 64-bit integers, with room to add and multiply.
LARGEST = 2**53

_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)"
_UNIT_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_SIZE_UNITS = "BKMGTP"


def parse_duration(text: str) -> float:
    """Seconds from `90s`, `1h30m`, `HH:MM:SS` or `D-HH:MM:SS`."""
    word = text.strip().lower()
    if clock := re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,6}):([0-5]?[0-9]):([0-5]?[0-9])", word):
        days, hours, minutes, seconds = (int(field or 0) for field in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    term = rf"({_NUMBER}) ?(ms|[dhms]) ?"
    if re.fullmatch(f"(?:{term})+", word):
        return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(term, word))
    if re.fullmatch(_NUMBER, word):
        raise InputError(f"the duration {text!r} is ambiguous: add a unit, as in {word}s, {word}m or {word}h")
    raise InputError(f"{text!r} is not a duration: write it like 90s, 10m, 1h30m, HH:MM:SS or D-HH:MM:SS")


def parse_size(text: str) -> int:
    """Bytes from `512M`, `4G` or `4GiB`. Units are binary, and a bare number is M, as in Slurm."""
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([KMGTP])(?:I?B|I)?|(B))?", text.strip().upper())
    if match is None:
        raise InputError(f"{text!r} is not a size: write it like 512M, 4G or 4GiB")
    size = round(float(match[1]) * 1024 ** _SIZE_UNITS.index(match[2] or match[3] or "M"))
    if size > LARGEST:
        raise InputError(f"the size {text!r} is too large")
    return int(size)


def parse_thousandths(text: str) -> int:
    """A number of CPUs or GPUs, such as `4` or `0.5`."""
    if not re.fullmatch(_NUMBER, text.strip()) or float(text) > 1e6:
        raise InputError(f"{text!r} is not an amount: write a number from 0 to 1000000, like 4 or 0.5")
    thousandths = round(float(text) * 1000)
    if float(text) and not thousandths:
        raise InputError(f"the amount {text!r} is too small: the least is 0.001")
    return thousandths


def parse_ranges(text: str) -> list[range]:
    """`1-100`, `0-99:3` or `1,4,7-9`, in the order written."""
    ranges = []
    for item in text.split(","):
        match = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15})(?::([0-9]{1,15}))?)?", item.strip())
        if match is None:
            raise InputError(f"{text!r} is not a range: write it like 1-100, 0-99:3 or 1,4,7-9")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or step == 0:
            raise InputError(f"the range {item.strip()!r} is empty: it must go up, in steps of at least 1")
        ranges.append(range(first, last + 1, step))
    return ranges


def format_duration(seconds: float) -> str:
    """The two largest units, in a form that `parse_duration` reads."""
    if seconds < 59.5:
        return f"{max(seconds, 0):.2g}s" if 0.001 <= seconds < 9.95 else f"{max(seconds, 0):.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    terms = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    largest = next(at for at, (amount, _) in enumerate(terms) if amount)
    return "".join(f"{amount}{unit}" for amount, unit in terms[largest : largest + 2] if amount)


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_SIZE_UNITS) - 1)
    return f"{size / 1024**power:.1f}".removesuffix(".0") + _SIZE_UNITS[power]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
