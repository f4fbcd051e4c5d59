"""The `#SBATCH` lines at the head of a script, split into words by sbatch's rules."""

import os
import re
from collections.abc import Iterator

from pilotage.core.model.batch_job import HEAD
from pilotage.core.text import printable
from pilotage.inputs.formats.batch_script.flags import SBATCH, Given
from pilotage.inputs.text.reading import error_at

_DIRECTIVE = re.compile(rb"(?m)^#(?:SBATCH|SLURM(?=[ \t]+-))(.*)")
_FOREIGN = re.compile(rb"(?m)^(#PBS|#BSUB)[ \t]+-")
_PIECE = re.compile(r"""(\s+)|(#.*)|\\(\S?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(["'])|(.)""", re.ASCII)


def read_directives(script: bytes, name: str) -> list[Given]:
    """They end at the first line that is neither blank nor a comment. A value may be on the next line."""
    words: list[tuple[str, str]] = []
    lines: dict[str, int] = {}
    for number, line in enumerate(_head(script).split(b"\n"), 1):
        if directive := _DIRECTIVE.match(line):
            lines[place := f"{name}, line {number}"] = number
            words += [(word, place) for word in _words(os.fsdecode(directive[1]), name, number)]
    given, rest = SBATCH.split(words)
    if rest:
        word, place = rest[0]
        is_het = word.lower() in ("hetjob", "packjob")
        problem = (
            "heterogeneous jobs are not honoured" if is_het else f"'{printable(word, 80)}' is not a flag"
        )
        raise error_at(name, lines[place], problem)
    return given


def refuse_foreign_directives(script: bytes, name: str) -> None:
    """`sbatch` obeys those of PBS and LSF too."""
    if match := _FOREIGN.search(_head(script)):
        problem = f"sbatch would obey {match[1].decode()}, which is not honoured"
        raise error_at(name, _line_of(match), f"{problem}; remove the line, or add #SBATCH --ignore-pbs")


def late_directive(script: bytes) -> int | None:
    """The line of the first directive that comes too late to count."""
    match = _DIRECTIVE.search(script, len(_head(script)))
    return _line_of(match) if match else None


def _head(script: bytes) -> bytes:
    head = HEAD.match(script)
    return head[0] if head else b""


def _line_of(match: re.Match[bytes]) -> int:
    return match.string.count(b"\n", 0, match.start()) + 1


def _words(line: str, name: str, number: int) -> Iterator[str]:
    """Unlike in a shell, # starts a comment within a word too, and nothing is expanded."""
    word = None
    for piece in _PIECE.finditer(line + " "):
        space, comment, escaped, double, single, unmatched, plain = piece.groups()
        if unmatched:
            raise error_at(name, number, f"the quote {unmatched} is not closed")
        if piece[0] == "\\":  # It does not keep a space from ending the word.
            continue
        if not (space or comment):
            word = (word or "") + (escaped or plain or re.sub(r"\\(.)", r"\1", double or single or ""))
        elif word is not None:
            yield word
            word = None
