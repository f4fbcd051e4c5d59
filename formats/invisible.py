"""Characters that come along with pasted text, and that nobody sees in an editor."""

import re

_NAMES = {
    "\xa0".encode(): "a no-break space",
    "\u202f".encode(): "a no-break space",
    "\u3000".encode(): "a full-width space",
    "\u200b".encode(): "a zero-width space",
    "\ufeff".encode(): "a byte-order mark",
    "\u2028".encode(): "a Unicode line separator",
    b"\r": "a carriage return with no line feed",
}
_SPACES = b"|".join(_NAMES)
_COLOUR = rb"\x1b\[[0-9;]*[mK]"


def _is_plain(text: bytes) -> bool:
    return text.isascii() and b"\x1b" not in text and b"\r" not in text


def without_invisible_margins(text: bytes) -> bytes:
    """A line that looks blank, or looks like a comment, becomes one."""
    if _is_plain(text):
        return text
    return re.sub(rb"(?m)^[ \t]*+(?>(?:%s|%s)[ \t]*+)++(?=#|$)" % (_SPACES, _COLOUR), b"", text)


def invisible_notices(text: bytes, name: str) -> tuple[str, ...]:
    """They may be part of a file's name, so they are kept."""
    if _is_plain(text):
        return ()
    for match in re.finditer(rb"(?m)^[ \t]*#.*|(%s|%s)" % (_SPACES, _COLOUR), text):
        if match[1]:
            line, what = text.count(b"\n", 0, match.start()) + 1, _NAMES.get(match[1], "a colour code")
            return (f"{name}, line {line}: there is {what}, which is kept as part of its word",)
    return ()
