"""Finding `{name}` in a user's words, and telling it from braces that belong to the command."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pilotage.core.errors import InputError
from pilotage.core.model.spec import ATTEMPT, INDEX, JOB_ID, Text
from pilotage.core.text import printable
from pilotage.inputs.options.values import nearest
from pilotage.inputs.text.reading import decode

BUILT_IN = {"index": INDEX, "id": JOB_ID, "attempt": ATTEMPT}
# ${NAME} is the shell's and {{name}} a template's; they match first, so as to be passed over.
_BRACES = re.compile(rb"\$\{[^{}]*\}|\{\{[^{}]*\}\}|(?P<escape>\\)?\{(?P<name>[^{}]*)\}")
_NUMBER_FORMAT = re.compile(r"0[0-9]+d?|[0-9]+d|[0-9]*\.[0-9]+[efg]")
_AWK_STATEMENTS = frozenset({"print", "next", "nextfile", "exit", "getline", "break", "continue"})


def canonical(name: str) -> str:
    """`Sample ID`, `sample-id` and `sample_id` are one name."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


class Placeholders:
    """The names that one form of work fills in."""

    def __init__(self, columns: Mapping[str, int] | None = None, *, strict: bool = False) -> None:
        """Under `strict` any other word in braces is taken for a mistake; otherwise only a near miss is."""
        self._numbers = BUILT_IN | {canonical(name): number for name, number in (columns or {}).items()}
        self._spellings = [*(columns or ()), *BUILT_IN]
        self._strict = strict

    def compile(self, word: bytes) -> Text:
        if b"{" not in word:
            return (word,)
        pieces: list[bytes | int] = []
        literal, done = b"", 0
        for match in _BRACES.finditer(word):
            if match["name"] is None:
                continue
            name = decode(match["name"])
            if match["escape"]:
                if self._number(name) is not None or name.isidentifier() or self._has_format(name):
                    literal, done = literal + word[done : match.start()], match.start() + 1
            elif (number := self._number(name)) is not None:
                pieces += [literal + word[done : match.start()], number]
                literal, done = b"", match.end()
            else:
                self._refuse_misspelling(name)
        return tuple(piece for piece in [*pieces, literal + word[done:]] if piece != b"")

    def compile_argv(self, words: Sequence[bytes]) -> tuple[Text, ...]:
        """Refuses `{Sample ID}` with no quotes, which the user's shell has cut into two words."""
        for match in _BRACES.finditer(b"\0".join(words)):
            name = decode(match["name"] or b"")
            if (
                "\0" in name
                and not match["escape"]
                and self._number(name := name.replace("\0", " ")) is not None
            ):
                raise InputError(
                    printable(f"the shell has split {{{name}}}; quote it, or write {{{canonical(name)}}}")
                )
        return tuple(map(self.compile, words))

    def _number(self, name: str) -> int | None:
        return self._numbers.get(canonical(name)) if name == name.strip() else None

    def _has_format(self, name: str) -> bool:
        """As in Python: `{index:03d}`."""
        column, _, form = name.rpartition(":")
        return bool(_NUMBER_FORMAT.fullmatch(form)) and self._number(column) is not None

    def _refuse_misspelling(self, name: str) -> None:
        if self._has_format(name):
            fix = f"use printf in a bash line. If the braces belong to the command, write \\{{{name}}}"
            raise InputError(printable(f"{{{name}}}: a placeholder takes no format; {fix}"))
        # Punctuation marks the command's own braces, unless a column's name has it too.
        punctuation = set(re.sub(r"[\w -]", "", name)) - set("".join(self._spellings))
        if name in _AWK_STATEMENTS or punctuation or not re.fullmatch(r"[^\W\d](?:.*\S)?", name):
            return
        # Too many words are one letter from `id`: pid, uid, ids.
        match = nearest(name, [each for each in self._spellings if self._strict or each != "id"], cutoff=0.75)
        if match is None and not (self._strict and name.isidentifier()):
            return
        choices = ", ".join(f"{{{spelling}}}" for spelling in self._spellings)
        hint = f"did you mean {{{match}}}?" if match else f"the choices are {printable(choices, 400)}."
        if re.search("[\udc80-\udcff]", choices):
            hint += " The header is not UTF-8; save the table as UTF-8."
        escape = f" If the braces belong to the command, write \\{{{name}}}" if name.isidentifier() else ""
        raise InputError(printable(f"unknown placeholder {{{name}}}; {hint}{escape}"))


ONLY_BUILT_IN = Placeholders()


def uses_row(text: Text) -> bool:
    return any(isinstance(piece, int) and piece >= 0 for piece in text)


def path_parts(text: Text) -> Iterator[int]:
    """The placeholders that are a whole folder or file of a path, as in `out/{x}` and `{x}/log`."""
    for before, piece, after in zip((b" ", *text), text, (*text[1:], b" "), strict=False):
        if isinstance(piece, int) and isinstance(before, bytes) and isinstance(after, bytes):
            word = before.rstrip(b"'\"").rpartition(b" ")[2] + b"\0" + after.lstrip(b"'\"").partition(b" ")[0]
            if re.search(rb"(?:/\0(?:[/;]|\Z)|(?:\A|[=>])\0/)", word) and not re.match(rb"['\"]?s/", word):
                yield piece
