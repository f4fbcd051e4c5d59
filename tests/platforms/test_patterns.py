"""In Debian 12's Python, 3.11.2, `(?:ab)*+` keeps what a failed last round read. `(?>ab)*+` does not."""

import ast
import re
from re import _constants as codes
from re import _parser as parser

from environments import ROOT

SAFE_TO_REPEAT = (codes.ATOMIC_GROUP, codes.ANY, codes.IN, codes.LITERAL, codes.NOT_LITERAL)


def has_unsafe_repeat(node):
    if not isinstance(node, tuple | list | parser.SubPattern):
        return False
    if len(node) == 2 and node[0] is codes.POSSESSIVE_REPEAT:
        body = node[1][2]
        if len(body) > 1 or body[0][0] not in SAFE_TO_REPEAT:
            return True
    return any(map(has_unsafe_repeat, node))


def test_every_group_with_a_possessive_repeat_is_atomic():
    assert has_unsafe_repeat(parser.parse("x|(?:ab)*+"))
    sources = [path for init in ROOT.glob("*/__init__.py") for path in init.parent.rglob("*.py")]
    possessive = re.compile(r"\)(?:[*+?]|\{[\d,]+\})\+")
    patterns = [
        node.value
        for text in filter(possessive.search, (path.read_text() for path in sources))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Constant) and possessive.search(repr(node.value))
    ]
    assert patterns
    assert [pattern for pattern in patterns if has_unsafe_repeat(parser.parse(pattern))] == []
