"""Values as Slurm's flags take them, reworded as job options take them."""

import re
import shlex
from collections.abc import Collection, Iterator

from pilotage.core.errors import InputError
from pilotage.core.text import printable


def as_time(text: str) -> str:
    """Slurm's short forms: minutes, minutes:seconds, days-hours and days-hours:minutes."""
    if short := re.fullmatch(r"([0-9]+)(?::([0-9]+))?", text):
        return f"{short[1]}m{short[2] or 0}s"
    if days := re.fullmatch(r"([0-9]+)-([0-9]+)(?::([0-9]+))?", text):
        return f"{days[1]}d{days[2]}h{days[3] or 0}m"
    return text


def as_gres(text: str) -> str:
    if (gpus := re.fullmatch(r"gpu(?::(?![0-9]+\Z)[\w.-]+)?(?::([0-9]+))?", text)) is None:
        raise InputError(f"--gres {printable(text, 60)} is not honoured; only gpu:N is")
    return gpus[1] or "1"


def as_gpus(text: str) -> str:
    """From `2` or `a100:2`."""
    return text.rpartition(":")[2]


def split_flags(
    line: str, switches: Collection[str] = (), comments: bool = False
) -> Iterator[tuple[str, str]]:
    """Each flag of `-c4 --mem=1G --time 5` with its value. `switches` have none."""
    try:
        words = iter(shlex.split(line, comments))
    except ValueError:
        raise InputError("a quote is not closed, or a backslash ends the line") from None
    for word in words:
        flag, _, attached = (word[:2], "", word[2:]) if re.match(r"-\w", word) else word.partition("=")
        yield flag, attached or ("" if flag in switches else next(words, ""))
