"""Users' text, made safe to show."""

import os
from collections.abc import Iterable, Sequence


def printable(text: str | bytes, limit: int | None = None) -> str:
    """One line of valid Unicode that cannot drive a terminal, cut to `limit` characters."""
    shown = os.fsdecode(text) if isinstance(text, bytes) else text
    if limit is not None and len(shown) > limit:
        shown = shown[: limit - 3] + "..."
    return shown if shown.isprintable() else "".join(map(_escaped, shown))


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    if "\udc80" <= character <= "\udcff":  # A byte that was not UTF-8.
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def some_nodes(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:10]) + (f" and {len(nodes) - 10} more" if len(nodes) > 10 else "")


def shown_values(values: Iterable[tuple[str, bytes]]) -> str:
    """A job's parameters. One with no name is left out."""
    return printable(", ".join(f"{name}={printable(value, 60)}" for name, value in values if name), 300)
