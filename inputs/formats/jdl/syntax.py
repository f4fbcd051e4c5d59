"""JDL's syntax: `Name = value;` pairs, where a value is text, a `{list}` or a `[section]`."""

import re
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.inputs.text.reading import error_at

Value = str | tuple["Value", ...] | dict[str, "Attribute"]

_DEEPEST = 20
_BLANK = re.compile(r"(?>[\s\u200b\ufeff]+|(?:#|//)[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_NEXT_ATTRIBUTE = re.compile(r"[A-Za-z_][\w.-]*+[^\S\n]*=(?![=?!])", re.ASCII)
# A backslash before a quote is tried as an escape first, and then as the string's last character.
_STRINGS = (re.compile(r'"((?>\\"|[^"])*+)"'), re.compile(r'"([^"]*)"'))
_BARE_PIECE = re.compile(r'"[^"\n]*"|[^\S\n]+|[^\s";,()\[\]{}]+|[^"]')
_LINE_BREAK = re.compile(r"\n(?:[^\S\n]*#[^\n]*(?=\n))?")


class Attribute(NamedTuple):
    """One `Name = value;`, with the file and line where it stands."""

    name: str
    value: Value
    source: str
    line: int

    def error(self, problem: object) -> InputError:
        return error_at(self.source, self.line, f"{printable(self.name, 80)}: {problem}")


def parse(text: str, source: str) -> dict[str, Attribute]:
    """The outer brackets and the last semicolon are optional. Of two equal names the last counts."""
    reader = _JdlParser(text, source)
    attributes = reader.section(0) if reader.peek() == "[" else reader.attributes("", 0)
    while reader.peek() == ";":
        reader.at += 1
    if reader.peek():
        raise reader.error(f"a file describes one job, but {reader.ahead()} follows its closing ]")
    return attributes


class _JdlParser:
    """Reads JDL by recursive descent. `at` is its position in the text."""

    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self.at = 0
        self._counted = 0, 1

    def line(self, at: int) -> int:
        known, line = self._counted if self._counted[0] <= at else (0, 1)
        self._counted = at, line + self._text.count("\n", known, at)
        return self._counted[1]

    def error(self, problem: str, at: int | None = None) -> InputError:
        at = min(self.at if at is None else at, len(self._text.rstrip()))
        return error_at(self._source, self.line(at), problem)

    def ahead(self) -> str:
        rest = self._text[self.at : self.at + 100].partition("\n")[0]
        return f"'{printable(rest, 40)}'" if rest else "the end of the file"

    def peek(self) -> str:
        """Pass over space and comments, and return the next character, or "" at the end."""
        self.at = self._after_blank(self.at)
        if self._text.startswith("/*", self.at):
            raise self.error("a /* comment is never closed")
        return self._text[self.at : self.at + 1]

    def _after_blank(self, at: int) -> int:
        blank = _BLANK.match(self._text, at)
        return blank.end() if blank else at

    def section(self, depth: int) -> dict[str, Attribute]:
        opened = self.at
        self.at += 1
        attributes = self.attributes("]", depth)
        if not self.peek():
            raise self.error("the [ is never closed", opened)
        self.at += 1
        return attributes

    def attributes(self, closer: str, depth: int) -> dict[str, Attribute]:
        found = {}
        while (character := self.peek()) not in (closer, ""):
            if character == ";":
                self.at += 1
            else:
                attribute = self._attribute(depth)
                found[attribute.name] = attribute
        return found

    def _attribute(self, depth: int) -> Attribute:
        start = self.at
        if not (name := _NAME.match(self._text, start)):
            raise self.error(f"expected Name = value; but found {self.ahead()}")
        self.at, shown, line = name.end(), printable(name[0], 80), self.line(start)
        if self.peek() != "=":
            raise self.error(f"expected = after {shown}; a value with a ; in it needs double quotes", start)
        self.at += 1
        if self.peek() in (";", "]", "") or self._starts_attribute(start):
            raise self.error(f'{shown} has no value; for an empty one write ""', start)
        value = self._value(";]", depth)
        end = self.at
        if self.peek() not in (";", "]", ""):
            raise self.error(f"a ; is missing between the value of {shown} and {self.ahead()}", end)
        return Attribute(name[0], value, self._source, line)

    def _starts_attribute(self, since: int) -> bool:
        return bool(_NEXT_ATTRIBUTE.match(self._text, self.at)) and "\n" in self._text[since : self.at]

    def _value(self, enders: str, depth: int) -> Value:
        if depth > _DEEPEST:
            raise self.error(f"lists and sections are nested more than {_DEEPEST} deep")
        match self.peek():
            case "{":
                return self._list(depth + 1)
            case "[":
                return self.section(depth + 1)
            case '"':
                return self._string(enders)
            case "\u201c" | "\u201d" | "\u201e" | "\u2018" | "\u2019":
                raise self.error(f'{self.ahead()} has typographic quotes; write plain " instead')
        return self._bare(enders)

    def _list(self, depth: int) -> tuple[Value, ...]:
        opened, items = self.at, []
        self.at += 1
        while (character := self.peek()) != "}":
            if character in (";", "]", ""):
                raise self.error("the { is never closed, or a ; stands where a , belongs", opened)
            if character == ",":
                raise self.error('a list has an empty item; remove a comma, or write ""')
            items.append(self._value(",};]", depth))
            end = self.at
            if (character := self.peek()) == ",":
                self.at += 1
            elif character not in ("}", ";", "]", ""):
                raise self.error(f"a , is missing before {self.ahead()}", end)
        self.at += 1
        return tuple(items)

    def _string(self, enders: str) -> Value:
        for pattern in _STRINGS:
            if match := pattern.match(self._text, self.at):
                after = self._after_blank(match.end())
                follower = self._text[after : after + 1]
                if follower in enders or "\n" in self._text[match.end() : after]:
                    self.at = match.end()
                    return _LINE_BREAK.sub("", match[1]).replace('\\"', '"')
                if follower == "," and "\n" not in match[1]:
                    raise self.error('a list needs braces around it: {"a", "b"}')
        raise self.error(
            'a string is not closed, or more text follows its closing "; write a " inside a string as \\"'
        )

    def _bare(self, enders: str) -> str:
        """Text with no quotes around it. It may be an expression, with strings and brackets of its own."""
        pieces: list[str] = []
        depth, text = 0, self._text
        while self.at < len(text):
            end = self.at
            if text[end].isspace():
                self.at = self._after_blank(end)
                if self._starts_attribute(end) or ("," in enders and "\n" in text[end : self.at]):
                    self.at = end
                    break
                pieces.append(text[end : self.at] if text[end : self.at].isspace() else " ")
            elif text[end] == ";" or (text[end] in enders and not depth):
                break
            elif piece := _BARE_PIECE.match(text, end):
                depth = max(depth + (piece[0] in "([{") - (piece[0] in ")]}"), 0)
                pieces.append(piece[0])
                self.at = piece.end()
            else:
                raise self.error('a " is never closed')
        return "".join(pieces).replace("\n", " ").strip()
