"""Placeholders in a shell's script: how each value is quoted there, and which values no quoting suits."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pilotage.core.bash.quoting import QuotingStep, is_plain
from pilotage.core.bash.syntax import BashSyntaxError, Context, Script, script_position
from pilotage.core.model.spec import Program, Quoting, Text

_BLANK = b"\0"
"""Stands for a placeholder, since no text has a NUL of its own."""
_COMPARISONS = (b"-eq", b"-ne", b"-lt", b"-le", b"-gt", b"-ge")
_STEPS: dict[Context, tuple[QuotingStep, ...]] = {
    Context.SINGLE_QUOTES: ("single",),
    Context.DOUBLE_QUOTES: ("double",),
    Context.ANSI_QUOTES: ("ansi",),
    Context.DOCUMENT: ("expanded",),
    Context.QUOTED_DOCUMENT: (),
    Context.COMMENT: ("comment",),
}


class Rule(NamedTuple):
    """A test of a value, and the complaint about one that fails it."""

    allows: Callable[[bytes], object]
    otherwise: str


_NUMBER = Rule(
    re.compile(rb"[-+]?[0-9]+").fullmatch, "is not a whole number, which the shell's arithmetic needs"
)
_PLAIN = Rule(is_plain, "cannot be kept as text at this place in the script; set a variable to it first")


class _QuotingPlace(NamedTuple):
    """How a value is quoted at one place in a script, and the rules that it must meet there."""

    steps: tuple[QuotingStep, ...] = ()
    rules: tuple[Rule, ...] = ()


def quoting_of(program: Program) -> tuple[Quoting, ...]:
    """An index or an ID is digits, and needs quotes only where it would be taken for a descriptor."""
    return tuple(
        Quoting(word, piece, place.steps)
        for word, piece, number, place in _placeholders(program)
        if place.steps and (number >= 0 or place.steps[0] == "quoted")
    )


def rules_of(program: Program) -> list[tuple[int, Rule]]:
    """The rules that values must meet, each with its column."""
    return [
        (column, rule)
        for _, _, column, place in _placeholders(program)
        for rule in place.rules
        if column >= 0
    ]


def _placeholders(program: Program) -> Iterator[tuple[int, int, int, _QuotingPlace]]:
    texts = program.argv if program.line is None else (program.line,)
    if not any(isinstance(piece, int) for text in texts for piece in text):
        return
    words = list(map(_with_blanks, texts))
    for at in _script_positions(words) if program.line is None else [0]:
        pieces = [(piece, number) for piece, number in enumerate(texts[at]) if isinstance(number, int)]
        for (piece, number), place in zip(pieces, _places(words[at]), strict=True):
            yield at, piece, number, place


def _with_blanks(text: Text) -> bytes:
    return b"".join(piece if isinstance(piece, bytes) else _BLANK for piece in text)


def _script_positions(words: list[bytes]) -> list[int]:
    """The shell may follow another program, as in `timeout 5 bash -c`."""
    return sorted({at for shell in range(len(words)) if (at := script_position(words, shell)) is not None})


def _places(text: bytes) -> list[_QuotingPlace]:
    blanks = [blank.start() for blank in re.finditer(_BLANK, text)]
    if not blanks or text.strip() == _BLANK:  # The value is the script.
        return [_QuotingPlace()] * len(blanks)
    try:
        script = Script(text)
    except BashSyntaxError:
        return [_QuotingPlace(rules=(_PLAIN,))] * len(blanks)
    places = {at: _place(script, at) for at in blanks}
    for command in script.commands:
        words = script.words(command)
        for position in _script_positions(words):
            word = command.words[position]
            inside = [at for at in blanks if word.start <= at < word.end]
            # What the outer shell substitutes, the inner one reads as its script in any case.
            for at, inner in zip(inside, _places(words[position]), strict=False):
                if _in_own_command(script, at, word.start):
                    places[at] = _QuotingPlace(inner.steps + places[at].steps, inner.rules + places[at].rules)
    return list(places.values())


def _in_own_command(script: Script, at: int, start: int) -> bool:
    """No substitution that begins from `start` holds this position."""
    nesting = (Context.SUBSTITUTION, Context.BACKTICKS)
    return not any(start <= span.start <= at < span.end for span, kind in script.contexts if kind in nesting)


def _place(script: Script, at: int) -> _QuotingPlace:
    around = [context for span, context in script.contexts if span.start <= at < span.end]
    nearest = []
    for context in around:
        if context in (Context.SUBSTITUTION, Context.BACKTICKS):
            break
        nearest.append(context)
    before = script.text[:at]
    if Context.ARITHMETIC in nearest or _is_number(script, at):
        is_part = before[-1:].isalnum() or before.endswith((b"_", _BLANK))
        return _QuotingPlace(rules=(_PLAIN,)) if is_part else _QuotingPlace(("number",), (_NUMBER,))
    in_document = Context.DOCUMENT in around or Context.QUOTED_DOCUMENT in around
    # Bash 4 looks for the end of a substitution in its here-documents too.
    if Context.PARAMETER in nearest or Context.UNREAD in around or (in_document and nearest != around):
        return _QuotingPlace(rules=(_PLAIN,))
    follows_name = re.search(rb"\$[A-Za-z_]\w*\Z", before) is not None
    if nearest:
        steps = _STEPS[nearest[0]]
    else:
        steps = ("quoted",) if follows_name or _is_syntax(script, at) else ("word",)
    if follows_name and steps == ("double",):
        steps += ("apart",)
    rules: tuple[Rule, ...] = ()
    if in_document:
        rules = (Rule(lambda value: not _ends_document(value, script), "could end the here-document"),)
    if Context.BACKTICKS in around:
        steps += ("expanded",)
    return _QuotingPlace(steps, rules)


def _ends_document(value: bytes, script: Script) -> bool:
    return any(line.lstrip(b"\t") in script.delimiters for line in value.split(b"\n"))


def _neighbours(script: Script, at: int) -> tuple[list[bytes], int]:
    """The words of the innermost command that has this position in a word, and which of them it is."""
    for command in script.commands:
        if command.start <= at < command.end:
            holding = [number for number, word in enumerate(command.words) if word.start <= at < word.end]
            return (script.words(command), holding[0]) if holding else ([], 0)
    return [], 0


def _is_number(script: Script, at: int) -> bool:
    """Bash evaluates these words as arithmetic, even in quotes."""
    words, own = _neighbours(script, at)
    if words[:1] == [b"[["]:
        return any(word in _COMPARISONS for word in words[own - 1 : own + 2])
    return words[:1] == [b"let"] or (words[:1] in ([b"declare"], [b"local"], [b"typeset"]) and b"-i" in words)


def _is_syntax(script: Script, at: int) -> bool:
    """Whether even a plain value could be read as a keyword, a pattern or a descriptor."""
    words, own = _neighbours(script, at)
    if words[:1] == [b"[["] or (own == 0 and words[:1] == [_BLANK]):
        return True
    return script.text[at + 1 : at + 2] in (b"<", b">")
