"""Each line of a task list is a job of its own, so one that needs another line is refused.

A list may have millions of lines. So patterns search all of it at once, and only a suspect is parsed.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from pilotage.core.bash.syntax import BashSyntaxError, Context, Script
from pilotage.core.text import printable
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.text.invisible import PASTED, is_plain_text, pasted_character
from pilotage.inputs.text.reading import error_at

_LONGEST_SCRIPT = 2**20

_QUOTES = rb"""\\.|'[^'\n]*'|"(?>[^"\\\n]|\\.)*+\""""
_WORD = rb"""(?>[^\s;&|()<>'"\\`]++|%s|[<>]&?|&>|`[^`\n]*`|\((?>[^()\n]|\([^()\n]*\))*+\))++""" % _QUOTES
_ARGUMENTS = rb"(?>[ \t]++(?!#)%s)*+" % _WORD
# Some of these only print, unless the right arguments follow.
_STATE_COMMANDS = (
    rb"cd|pushd|popd|unset|unalias|deactivate|workon|source|\.",
    rb"(?:export|declare|typeset|readonly)(?= (?!-p))",
    rb"let(?= +\S*[=+-])|(?:read|mapfile|readarray)(?= .*<)|(?:pyenv|rbenv) +shell",
    rb"alias(?=.*=)|set(?= +[-+])|shopt(?= +-[su])|trap(?= +[^-])|umask(?= +\w)|ulimit(?=.* [0-9u$])",
    rb"exec(?=(?: +[0-9]*[<>]+&? *%s)+ *$)" % _WORD,
    rb"module +(?:-\S+ +)*(?:load|add|unload|rm|del|purge|swap|switch|use|unuse|reset|restore)",
    rb"ml(?= +(?!(?:list|av|avail|spider|show|help|whatis|key)\b))",
    rb"(?:conda|mamba|micromamba|spack +env) +(?:de)?activate|spack +(?:un)?load",
    rb'eval(?= +"?\$\(.*\b(?:hook|init|shellenv)\b)',
)
_ASSIGNMENTS = rb"(?>[A-Za-z_]\w*\+?=(?:%s)?[ \t]*+)++" % _WORD
_FUNCTION = rb"(?:function +[\w-]+(?: *\(\))?|[\w-]+ *\(\)) *\{[^{}\n]*+(?>\{[^{}\n]*\}[^{}\n]*+)*+\}"
_SETS_STATE = rb"(?:(?:%s)(?![^\s;&|])%s|%s|%s)" % (
    b"|".join(_STATE_COMMANDS),
    _ARGUMENTS,
    _ASSIGNMENTS,
    _FUNCTION,
)
_LEADS_IN = rb"(?:mkdir|echo|test|\[\[?)(?= )%s[ \t]*+(?:&&|;)[ \t]*+" % _ARGUMENTS
_OR_ELSE = rb"\|\| *(?:(?:exit|return|true)(?: [0-9]+)?|\{[^{}\n]*\}) *"
_IF = rb"if [^;\n]*+; *then +"
_ONLY_SETS_STATE = re.compile(
    rb"(?m)\n[ \t]*+(?:%s|(%s))?(?>%s[ \t]*+(?:%s)?(?:&&|;|(?=#|$))[ \t]*+(?:else +)?)++(?(1)fi *)(?:#.*)?$"
    % (_LEADS_IN, _IF, _SETS_STATE, _OR_ELSE)
)
# Each pattern finds lines that may be unfinished. It is tried only if the text has one of the strings by it.
_MAY_GO_ON = [
    ((b"'", b'"', b"`"), rb"""\n(?>[^'"`\\\n]++|%s|`[^`\n]*`)*+['"`]""" % _QUOTES),
    ((b"<<",), rb"<<(?<!<<<)(?!<)"),
    ((b"|",), rb"\|[ \t]*+(?:#|\n)"),
    ((b"&&",), rb"&&[ \t]*+(?:#|\n)"),
    ((b"(",), rb"\((?![^()\n]*+(?>\([^()\n]*\)[^()\n]*+)*+\))|\(\)"),
    ((b"{",), rb"\{(?![^{}\n]*+(?>\{[^{}\n]*\}[^{}\n]*+)*+\})"),
    *(
        ((word + b" ",), rb"%s (?<!\S%s )(?!.*\bdone\b)" % (word, word))
        for word in (b"for", b"while", b"until")
    ),
    ((b"if ",), rb"if (?<![\w.-]if )(?!.*\bfi\b)"),
    ((b"case ",), rb"case (?<![\w.-]case )(?!.*\besac\b)"),
]


def refuse_partial_lines(commands: bytes, name: str, options: JobOptions) -> None:
    """`commands` has each command on the line where it begins in the file."""
    text = b"\n" + commands + b"\n"
    for at, problem in _problems(text, options):
        raise error_at(name, text.count(b"\n", 0, at + 1), problem)


def _problems(text: bytes, options: JobOptions) -> Iterator[tuple[int, str]]:
    yield from sorted(_unfinished(text))[:1]
    if rest := re.search(rb"\n[ \t]*+(?:&&|\||--?[A-Za-z])", text):
        yield rest.start(), "this is the rest of a command; end the line before it with a backslash"
    if wait := re.search(rb"\n[ \t]*+wait[ \t]++[^\s;&|#][^\n;&|]*+\n", text):
        yield wait.start(), "this waits for nothing, as each line has a shell of its own; write `wait` alone"
    if stop := re.search(rb"\n[ \t]*+exit[ \t]*+(?>\n[ \t]*+(?>#.*)?+)++\S", text):
        yield stop.start(), "`exit` would not stop the lines after it; remove them, or put # before them"
    state = _ONLY_SETS_STATE.search(text)
    # A list of nothing but `source` has no later line to prepare.
    if state and re.search(rb"\n[ \t]*+(?!#|source |\. )\S", text):
        problem = f"`{printable(state[0].strip(), 60)}` affects no other line, as each is a job of its own"
        yield state.start(), f"{problem}; give it as --setup, or join it to a command with &&"
    for start, end in () if is_plain_text(text) else _lines_with(PASTED, text):
        if pasted := pasted_character(text[start:end]):
            yield start, pasted
    if b"SLURM_ARRAY_TASK_ID" in text:
        yield from _unset_task_ids(text, options)


def _lines_with(pattern: bytes, text: bytes) -> Iterator[tuple[int, int]]:
    search, end = re.compile(pattern).search, 0
    while match := search(text, end):
        start = text.rfind(b"\n", 0, match.start() + 1) + 1
        if (end := text.find(b"\n", start)) < 0:
            return
        yield start, end


def _unfinished(text: bytes) -> Iterator[tuple[int, str]]:
    """Each pattern's first unfinished line. The body of a loop or a quote must not run by itself."""
    for signs, pattern in _MAY_GO_ON:
        for start, end in _lines_with(pattern, text) if any(sign in text for sign in signs) else ():
            try:
                Script(text[start:end])
            except BashSyntaxError as error:
                if error.is_unfinished:
                    yield start, _how_it_goes_on(text, start)
                    break


def _how_it_goes_on(text: bytes, start: int) -> str:
    try:
        end = start + Script(text[start : start + _LONGEST_SCRIPT], first_line_only=True).at
    except BashSyntaxError:
        return (
            "the command is not finished: a quote, a bracket or a block is still open, or it ends in | or &&"
        )
    last = text.count(b"\n", 0, end - 1)
    problem = f"a command goes on to line {last}, but each line of a task list is a job of its own"
    return f"{problem}; join the lines, or run the file as one job with `-- bash FILE`"


def _unset_task_ids(text: bytes, options: JobOptions) -> Iterator[tuple[int, str]]:
    name = b"SLURM_ARRAY_TASK_ID"
    if name in os.environb or name in dict(options.env) or name in (options.setup or b""):
        return
    use = rb"\$\{?%s\b(?!:?[-=+])" % name
    for start, end in _lines_with(use, text):
        with suppress(BashSyntaxError):
            script = Script(line := text[start:end])
            inert = [
                span for span, kind in script.contexts if kind in (Context.SINGLE_QUOTES, Context.COMMENT)
            ]
            places = [match.start() for match in re.finditer(rb"(?<!\\)" + use, line)]
            if name + b"=" not in line and any(
                not any(s.start <= at < s.end for s in inert) for at in places
            ):
                problem = "$SLURM_ARRAY_TASK_ID is not set for these jobs"
                yield start, f"{problem}; $PILOTAGE_INDEX numbers them from 1"
