"""Slurm's compressed lists: of hosts, such as `n[08-11],gpu3`, and of counts, such as `4(x2),2`."""

import itertools
import math
import re
from collections.abc import Iterable

from pilotage.core.errors import InputError

_MOST_HOSTS = 2**20
_PATTERN = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_COUNT = re.compile(r"([0-9]+)(?:\(x([0-9]+)\))?")


def expand_hostlist(text: str) -> list[str]:
    """Every name in a host list, in order. Raises ValueError if it is malformed."""
    if re.search(r"[\[\]]", _PATTERN.sub("", text)):
        raise ValueError(f"unbalanced brackets in host list {text!r}")
    return [name for pattern in _PATTERN.findall(text) for name in _expand_pattern(pattern)]


def hosts_in(text: str) -> list[str]:
    """As `expand_hostlist`, for a list that a user gave."""
    try:
        return expand_hostlist(text)
    except ValueError as error:
        raise InputError(str(error)) from None


def expand_counts(text: str) -> list[int]:
    """One count per node. Raises ValueError if the list is malformed."""
    counts: list[int] = []
    for item in text.split(","):
        if not (match := _COUNT.fullmatch(item)):
            raise ValueError(f"bad list of counts {text!r}")
        counts += [int(match[1])] * int(match[2] or 1)
    return counts


def compress_hostlist(names: Iterable[str]) -> str:
    """A host list of these names, in the order given."""
    runs: list[tuple[str, list[list[str]]]] = []
    for name in names:
        # Launchers cannot read ranges of addresses.
        stem = name if "." in name else name.rstrip("0123456789")
        if not (number := name[len(stem) :]) or not runs or runs[-1][0] != stem or not runs[-1][1][0][0]:
            runs.append((stem, [[number]]))
        elif number == str(int((last := runs[-1][1][-1])[-1]) + 1).zfill(len(last[0])):
            last[1:] = [number]
        else:
            runs[-1][1].append([number])
    texts = ((stem, ",".join(map("-".join, ranges))) for stem, ranges in runs)
    return ",".join(stem + text if text.isdigit() or not text else f"{stem}[{text}]" for stem, text in texts)


def compress_counts(counts: Iterable[int]) -> str:
    runs = ((count, len([*alike])) for count, alike in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def _expand_pattern(pattern: str) -> list[str]:
    pieces = _BRACKETS.split(pattern)  # Plain text and the insides of brackets, in turns.
    choices = [_expand_ranges(piece) if position % 2 else [piece] for position, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > _MOST_HOSTS:
        raise ValueError(f"too many hosts in {pattern!r}")
    return ["".join(parts) for parts in itertools.product(*choices)]


def _expand_ranges(ranges: str) -> list[str]:
    numbers: list[str] = []
    for item in ranges.split(","):
        match = _RANGE.fullmatch(item)
        if not match or (last := int(match[2] or match[1])) < int(match[1]):
            raise ValueError(f"bad range {item!r} in a host list")
        if len(numbers) + last - int(match[1]) >= _MOST_HOSTS:
            raise ValueError(f"too many hosts in the range {item!r}")
        # Each range is padded to the width of its own first number: n[8-11] starts at n8, not n08.
        numbers += [str(number).zfill(len(match[1])) for number in range(int(match[1]), last + 1)]
    return numbers
