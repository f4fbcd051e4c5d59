"""The steps that keep a value as text at its place in a shell script."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

QuotingStep = Literal["word", "quoted", "apart", "single", "double", "ansi", "expanded", "comment", "number"]

_PLAIN = re.compile(rb"[\w./+:@%-]+")


def is_plain(value: bytes) -> bool:
    """Whether the value needs no quotes in a shell."""
    return _PLAIN.fullmatch(value) is not None


def quoted(word: bytes) -> bytes:
    return b"'" + word.replace(b"'", b"'\\''") + b"'"


def joined(words: Iterable[bytes]) -> bytes:
    return b" ".join(map(quoted, words))


def as_word(value: bytes) -> bytes:
    return value if is_plain(value) else quoted(value)


STEPS: dict[QuotingStep, Callable[[bytes], bytes]] = {
    "word": as_word,
    "quoted": quoted,
    "apart": lambda value: b'""' + value,  # The quotes part it from a `$name` before it.
    "single": lambda value: value.replace(b"'", b"'\\''"),
    "double": lambda value: re.sub(rb'[\\$`"]', rb"\\\g<0>", value),
    "ansi": lambda value: re.sub(rb"[\\']", rb"\\\g<0>", value),
    "expanded": lambda value: re.sub(rb"[\\$`]", rb"\\\g<0>", value),
    "comment": lambda value: value.replace(b"\n", b" "),
    "number": lambda value: re.sub(rb"\A([-+]?)0+(?=[0-9])", rb"\1", value),  # Or it would be octal.
}
