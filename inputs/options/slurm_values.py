"""Values as Slurm's flags take them, reworded as job options take them."""

import re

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
