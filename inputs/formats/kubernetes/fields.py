"""Values in a Kubernetes document, each with the path that messages name it by."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pilotage.core.errors import InputError
from pilotage.core.model.pod import NAME_PATTERN
from pilotage.core.text import printable
from pilotage.inputs.options import values as parse
from pilotage.inputs.text.yaml_text import YamlNode


@dataclass(frozen=True, slots=True)
class Field:
    """A value in a document. One that the document lacks is null, and counts as false."""

    node: YamlNode
    path: str
    left_out: dict[str, None]
    """The names of all that has no meaning here, in order. The file's fields share this."""

    def __bool__(self) -> bool:
        return not self.node.is_null and self.node.value not in ([], {})

    def __getitem__(self, key: str) -> Field:
        node = self._entries().get(key) or YamlNode("", self.node.file, self.node.line)
        return Field(node, f"{self.path}.{printable(key, 80)}".removeprefix("."), self.left_out)

    def __contains__(self, key: str) -> bool:
        return key in self._entries()

    def error(self, problem: object) -> InputError:
        return self.node.error(f"{self.path}: {problem}" if self.path else problem)

    def check(
        self, honoured: Collection[str], meaningless: Collection[str] = (), refused: Mapping[str, str] = {}
    ) -> None:
        """Check this mapping's keys. `refused` gives the reason for each that would change the result."""
        for key, field in self.entries().items():
            if key in honoured:
                continue
            if key not in meaningless and key not in refused:
                raise field.error(parse.unknown("field", key, [*honoured, *meaningless, *refused]))
            if field and key in refused:
                raise field.error(f"cannot be honoured: {refused[key]}")
            if field:
                self.leave_out(key)

    def leave_out(self, name: str) -> None:
        self.left_out[printable(name, 100)] = None

    def entries(self) -> dict[str, Field]:
        return {key: self[key] for key in self._entries()}

    def items(self) -> list[Field]:
        if not self.node.is_null and not isinstance(self.node.value, list):
            raise self.error("must be a list, as in [a, b]")
        return [Field(node, f"{self.path}[{at}]", self.left_out) for at, node in enumerate(self.node.items())]

    def required(self) -> Field:
        if not self or self.node.value == "":
            raise self.error("is missing")
        return self

    def text(self) -> str:
        return "" if self.node.is_null else self.node.text(self.path)

    def content(self) -> bytes:
        try:
            return os.fsencode(self.text())
        except UnicodeEncodeError:
            return self.text().encode("utf-8", "surrogatepass")

    def word(self) -> bytes:
        """Text for a program. No message shows it, as it may be a secret."""
        if 0 in (content := self.content()):
            raise self.error("has a NUL byte, which no program can be given")
        return content

    def flag(self) -> bool:
        with parse.Reworded(lambda _: self.error("must be true or false")):
            return bool(self) and parse.as_flag(self.text())

    def integer(self, least: int) -> int:
        with parse.Reworded(self.error):
            return parse.as_integer(self.text(), least, int(parse.MAX_SECONDS))

    def choice(self, choices: Collection[str]) -> str:
        if (word := self.text()) and word not in choices:
            raise self.error(parse.unknown("value", word, choices))
        return word

    def name(self) -> str:
        if not re.match(NAME_PATTERN, name := self.required().text()):
            raise self.error(f"'{printable(name, 80)}' is not a name: use up to 63 of a-z, 0-9 and inner '-'")
        return name

    def absolute_path(self) -> bytes:
        return b"/" + os.path.normpath(b"/" + self.required().word()).lstrip(b"/")

    def inner_path(self) -> bytes:
        return inner_path(self.word(), self)

    def _entries(self) -> dict[str, YamlNode]:
        return self.node.mapping(self.path or "a document")


def inner_path(path: bytes, field: Field) -> bytes:
    """A path within a volume. Empty for the volume itself."""
    if path.startswith(b"/") or b".." in path.split(b"/") or 0 in path:
        raise field.error(
            f"'{printable(path, 80)}' leads out of its volume: it must be relative, with no '..'"
        )
    return b"" if os.path.normpath(path) == b"." else os.path.normpath(path)


def named(items: list[Field]) -> dict[str, Field]:
    by_name: dict[str, Field] = {}
    for item in items:
        if (name := item["name"].name()) in by_name:
            raise item["name"].error(f"'{name}' is also the name of {by_name[name].path}")
        by_name[name] = item
    return by_name
