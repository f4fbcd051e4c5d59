"""Characters that come along with pasted text, and that nobody sees in an editor."""

import re
from contextlib import suppress

from pilotage.core.bash.syntax import BashSyntaxError, Context, Script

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
_TYPOGRAPHY = "(?<![^\n\t =])(?:\u201c|\u2018|(?:\u2013|\u2014)(?=[A-Za-z]))".encode()
PASTED = b"(%s)|%s|%s" % (_TYPOGRAPHY, _SPACES, _COLOUR)
_QUOTING = set(Context) - {Context.SUBSTITUTION, Context.BACKTICKS, Context.ARITHMETIC}


def is_plain_text(text: bytes) -> bool:
    return text.isascii() and b"\x1b" not in text and b"\r" not in text


def without_invisible_margins(text: bytes) -> bytes:
    """A line that looks blank, or looks like a comment, becomes one."""
    if is_plain_text(text):
        return text
    return re.sub(rb"(?m)^[ \t]*+(?>(?:%s|%s)[ \t]*+)++(?=#|$)" % (_SPACES, _COLOUR), b"", text)


def invisible_notices(text: bytes, name: str) -> tuple[str, ...]:
    """A notice of the first such character. In data it may be part of a file's name, so it is kept."""
    if is_plain_text(text):
        return ()
    for match in re.finditer(rb"(?m)^[ \t]*#.*|(%s|%s)" % (_SPACES, _COLOUR), text):
        if match[1]:
            line, what = text.count(b"\n", 0, match.start()) + 1, _NAMES.get(match[1], "a colour code")
            return (f"{name}, line {line}: there is {what}, which is kept as part of its word",)
    return ()


def pasted_character(script: bytes) -> str | None:
    """The complaint, if bash text has such a character outside quotes, where it only looks like syntax."""
    if is_plain_text(script) or not (found := list(re.finditer(PASTED, script))):
        return None
    with suppress(BashSyntaxError):
        quoted = [span for span, kind in Script(script).contexts if kind in _QUOTING]
        for match in found:
            if not any(span.start <= match.start() < span.end for span in quoted):
                what = "a curly quote or a long dash" if match[1] else _NAMES.get(match[0], "a colour code")
                return f"there is {what}, which bash takes for a letter; retype it, or quote it"
    return None
