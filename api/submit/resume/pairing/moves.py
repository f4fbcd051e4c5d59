"""A project that was renamed or copied, as shown by where its state folder used to be."""

import os
import re
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from msgspec import structs

from pilotage.core.model.spec import Program, Row, Template, Text
from pilotage.core.protocol.requests import Homes


class FolderMove(NamedTuple):
    """From one folder to another. The empty move changes nothing."""

    source: bytes = b""
    target: bytes = b""

    @property
    def back(self) -> "FolderMove":
        return FolderMove(self.target, self.source)

    def apply(self, text: bytes) -> bytes:
        """To every path in `text`."""
        if not self.source or self.source not in text:
            return text
        return _whole_path(self.source).sub(lambda _: self.target, text)

    def apply_to_rows(self, rows: list[Row]) -> list[Row]:
        return [tuple(map(self.apply, row)) for row in rows] if self.source else rows

    def apply_to_text(self, text: Text) -> Text:
        return tuple(self.apply(piece) if isinstance(piece, bytes) else piece for piece in text)

    def apply_to_template(self, template: Template) -> Template:
        if not self.source:
            return template
        roles = tuple(structs.replace(role, program=self._program(role.program)) for role in template.roles)
        return structs.replace(template, program=self._program(template.program), roles=roles)

    def _program(self, program: Program) -> Program:
        return structs.replace(
            program,
            argv=tuple(map(self.apply_to_text, program.argv)),
            line=program.line and self.apply_to_text(program.line),
            cwd=self.apply_to_text(program.cwd),
            env=tuple((name, self.apply_to_text(value)) for name, value in program.env),
            setup=program.setup and self.apply(program.setup),
            image=program.image and self.apply(program.image),
        )


class FolderMoves:
    """The move that the project has made since each earlier batch."""

    def __init__(self, homes: Homes, home: bytes, template: Template) -> None:
        """A move counts only if `template` went along, since a state folder can also be moved by itself."""
        self._first_batches = [batch for batch, _ in homes]
        moves = (_between(earlier, home) for _, earlier in homes)
        self._moves = [
            FolderMove(),
            *(m if m.back.apply_to_template(template) != template else FolderMove() for m in moves),
        ]

    def all(self) -> list[FolderMove]:
        return list(dict.fromkeys(self._moves))

    def is_format_1(self, batch: int) -> bool:
        """Whether the batch is from a store of format 1, which noted neither its place nor footprints."""
        return bisect_right(self._first_batches, batch) == 0

    def since(self, batch: int) -> FolderMove:
        return self._moves[bisect_right(self._first_batches, batch)]


def move_since(homes: Homes, home: bytes, batch: int) -> FolderMove:
    earlier = [path for first, path in homes if first <= batch]
    return _between(earlier[-1], home) if earlier else FolderMove()


def _between(earlier: bytes, home: bytes) -> FolderMove:
    while earlier != home and os.path.basename(earlier) == os.path.basename(home) != b"":
        earlier, home = os.path.dirname(earlier), os.path.dirname(home)
    return FolderMove(earlier, home) if earlier != home and min(len(earlier), len(home)) > 1 else FolderMove()


@lru_cache(16)
def _whole_path(folder: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(?<![\w./-])%s(?![\w.-])" % re.escape(folder))
