"""Files that look like task lists, but would do the wrong thing if each line were a job."""

import io
import re
from itertools import islice

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.formats.options import JobOptions
from pilotage.formats.text import error_at

_SCRIPT_LINES = 1000
"""A script gives itself away early, and a list may have millions of lines."""
_SCHEDULER_DIRECTIVE = re.compile(rb"\n(#(?:SBATCH|PBS|BSUB|HQ|\$))[ \t]+-")
# These describe a launcher's fixed set of processes, which a pilot does not have.
_UNSET_VARIABLES = re.compile(
    rb"\$\{?(LAUNCHER_(?:TSK_ID|NPROCS|NHOSTS|PPN)|DISBATCH_ENGINE_RANK|SWARM_PROC_ID)\b(?!:?-)"
)
_OTHER_LANGUAGE = re.compile(rb"#!.*\b(python|perl|Rscript|ruby|julia|node|t?csh)[0-9.]*(?![^\s])")
_BLOCK_START = re.compile(rb"(?:for|while|until|if|case)\s.*|function\s.*|[\w-]+ ?\(\) *\{?|(?:.*[\s=])?[{(]")
_BLOCK_END = re.compile(rb"(?:done|fi|esac|[})])(?:[\s;<>|&].*)?")
_HERE_DOCUMENT = re.compile(rb"""(?<!<)<<-? *['"\\]?([A-Za-z_]\w*)""")
_QUOTED = re.compile(rb"""\\.|\$'(?>\\.|[^\\'])*+'|'[^']*+'|"(?>\\.|[^\\"])*+"|(?<![^\s;&|])#.*|(['"])""")
_TYPOGRAPHY = re.compile("(?:^|[ =])(?:\u201c|\u2018|(?:\u2013|\u2014)[A-Za-z])".encode())
_SHELL_STATE = re.compile(rb"(?:cd|export|source|\.|set|module|ml|conda activate)\s[^;&|]*|\w+=\S*")


def refuse_lookalikes(text: bytes, name: str, options: JobOptions) -> None:
    if b"#" in text and (match := _SCHEDULER_DIRECTIVE.search(b"\n" + text)):
        problem = f"{match[1].decode()} is a directive of a batch script, and a task list does not honour it"
        raise error_at(name, text.count(b"\n", 0, match.start()) + 1, f"{problem}; use job options instead")
    if re.match(rb"(?>[ \t]*+(?:#.*|---)?\n)*+(?:jobs|apiVersion|kind):\s", text):
        raise InputError(f"{name} looks like YAML, which is read only from a file named *.yaml or *.yml")
    if match := _OTHER_LANGUAGE.match(text):
        problem = f"this is a {match[1].decode()} script, and a task list holds bash lines"
        raise error_at(name, 1, f"{problem}; to run it as one job, put -- before it")
    _refuse_unset_variables(text, name, options)
    _refuse_blocks(text, name)


def _refuse_unset_variables(text: bytes, name: str, options: JobOptions) -> None:
    if not _UNSET_VARIABLES.search(text):
        return
    commands = re.sub(rb"(?m)^[ \t]*+#(?!DISBATCH (?!PERENGINE)).*", b"", text)
    for match in _UNSET_VARIABLES.finditer(commands):
        if match[1] not in dict(options.env):
            problem = f"${match[1].decode()} has no meaning here; use $PILOTAGE_INDEX or $PILOTAGE_PILOT"
            line = commands.count(b"\n", 0, match.start()) + 1
            raise error_at(name, line, f"{problem}, or set it with --env")


def _refuse_blocks(text: bytes, name: str) -> None:
    """The body of a loop, a condition, a quote or a here-document must not run by itself."""
    block, documents, quotes = 0, dict[bytes, int](), dict[bytes, int]()
    for number, line in _first_commands(text):
        lone_quote = _lone_quote(line)
        if start := documents.get(line) or quotes.get(lone_quote) or (_BLOCK_END.fullmatch(line) and block):
            problem = f"a command goes on to line {number}, but each line of a task list is a job of its own"
            fix = "join the lines, or run the file as one job with `-- bash FILE`"
            raise error_at(name, start, f"{problem}; {fix}")
        if _BLOCK_START.fullmatch(line):
            block = number
        if lone_quote and not documents:
            quotes[lone_quote] = number
        if document := _HERE_DOCUMENT.search(line):
            documents[document[1]] = number


def _lone_quote(line: bytes) -> bytes:
    for match in _QUOTED.finditer(line):
        if match[1] or (match[0].startswith(b'"') and re.search(rb"\$[({]|`", match[0])):
            return match[1] or b""  # Quotes nest in a substitution, where only bash can follow them.
    return b""


def lookalike_notices(text: bytes, name: str) -> tuple[str, ...]:
    """Lines that are valid jobs, but were probably meant otherwise."""
    for number, line in _first_commands(text):
        if _SHELL_STATE.fullmatch(line):
            problem = f"`{printable(line, 60)}` is a job of its own, and affects no other line; see --setup"
        elif line.endswith((b"&&", b"|")):
            problem = "the command ends here; only a backslash continues a line"
        elif line.startswith((b"&&", b"|", b"--")):
            problem = "this is a job of its own; only a backslash continues the line before"
        elif line.endswith(b"&"):
            problem = "with & at its end the job is over at once, and its program is killed; remove the &"
        elif _TYPOGRAPHY.search(line):
            problem = "to bash, a curly quote is no quote and a long dash begins no option; retype it"
        elif b"$SLURM_ARRAY_TASK_ID" in line or b"${SLURM_ARRAY_TASK_ID" in line:
            problem = "$SLURM_ARRAY_TASK_ID does not number these jobs; $PILOTAGE_INDEX does, from 1"
        else:
            continue
        return (str(error_at(name, number, problem)),)
    return ()


def _first_commands(text: bytes) -> list[tuple[int, bytes]]:
    """Lines that are whole commands as far as backslashes go."""
    raw = [line.removesuffix(b"\n") for line in islice(io.BytesIO(text), _SCRIPT_LINES)]
    return [
        (number, line.strip())
        for number, (before, line) in enumerate(zip([b"", *raw], raw, strict=False), 1)
        if not (before.endswith(b"\\") or line.endswith(b"\\") or line.lstrip().startswith(b"#"))
    ]
