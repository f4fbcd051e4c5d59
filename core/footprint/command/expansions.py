"""The values of bash's simpler expansions, which need nothing to be run."""

import os
import re
from fnmatch import fnmatchcase

from pilotage.core.footprint.paths import UNKNOWN

_FIELD = re.compile(rb"%(?:0?\d{0,2}d|s)")
_DECIMAL = re.compile(rb"0|[1-9]\d{0,17}")
_LONGEST = 1024


def edited(value: bytes, operator: bytes, pattern: bytes) -> bytes:
    """As by `${f%.txt}`, `${f##*/}` or `${f/_1/_2}`."""
    if UNKNOWN in value or len(value) > _LONGEST:
        return UNKNOWN
    if operator.startswith(b"/"):
        old, _, new = pattern.partition(b"/")
        is_literal = old and not re.search(rb"^[#%]|[*?\[&]", pattern)
        return value.replace(old, new, -1 if operator == b"//" else 1) if is_literal else UNKNOWN
    cuts = range(len(value) + 1)
    for cut in cuts if operator in (b"#", b"%%") else reversed(cuts):
        head, tail = value[:cut], value[cut:]
        removed, kept = (head, tail) if operator.startswith(b"#") else (tail, head)
        if fnmatchcase(removed, pattern):
            return kept
    return value


def output_of(words: list[bytes], cwd: bytes) -> bytes:
    """What the command prints."""
    if any(UNKNOWN in word for word in words):
        return UNKNOWN
    match [word for word in words if word != b"--"]:
        case [b"pwd"]:
            return cwd
        case [b"dirname", path]:
            return os.path.dirname(path.rstrip(b"/") or path) or b"."
        case [b"basename", b"-s", suffix, path] | [b"basename", path, suffix]:
            return (name := os.path.basename(path.rstrip(b"/"))).removesuffix(suffix) or name
        case [b"basename", path]:
            return os.path.basename(path.rstrip(b"/"))
        case [b"printf", form, *values]:
            return _printed(form.removesuffix(rb"\n"), values)
    return UNKNOWN


def _printed(form: bytes, values: list[bytes]) -> bytes:
    fields = _FIELD.findall(form)
    if b"\\" in form or not len(fields) == len(values) == form.count(b"%"):
        return UNKNOWN
    pairs = list(zip(fields, values, strict=True))
    if not all(field == b"%s" or _DECIMAL.fullmatch(value) for field, value in pairs):
        return UNKNOWN
    return form % tuple(value if field == b"%s" else int(value) for field, value in pairs)
