"""Failures that a pipeline hides, as in `crash | gzip`.

Bash's `pipefail` would change what the line does next, and takes `yes | head` and `grep x | wc` for failures.
So the line runs as it is, but for a check after each pipeline that is not tested. The check notes any other
status than 0 in a private file, and leaves `$?`, `$_` and `PIPESTATUS` as it found them. When the line has
succeeded, `failure` reads the file. This needs no trap, and works in subshells and before an `exec`.
"""

import os
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pilotage.ce.verdict import Exit
from pilotage.core.bash.quoting import quoted
from pilotage.core.bash.syntax import (
    BashSyntaxError,
    Context,
    Pipeline,
    Script,
    ShellCommand,
    is_literal,
    script_position,
)
from pilotage.core.text import printable

_PIPE = re.compile(rb"(?<![|>])\|(?!\|)")
# For these, 1 is an answer: nothing matches, the files differ, or the condition is false.
_ANSWERS = re.compile(rb"\w*grep|rg|ag|ack|(?:z|bz|xz|lz|s|color)?(?:diff3?|cmp)|test|\[\[?")
_WRAPPERS = frozenset(b"command builtin exec env time timeout nice ionice nohup stdbuf taskset srun".split())
_RUN_ANOTHER = _WRAPPERS | {b"xargs", b"git"}
_XARGS_FAILURE = 123
_NOTES = re.compile(rb"(?m)^([0-9]{1,9})((?: [0-9]{1,3})+)$")

_Edit = tuple[int, int, bytes]
"""Text in place of what lies between two positions."""


class _PipelineStage(NamedTuple):
    name: bytes
    answer: int | None
    """An exit code that is no failure."""


class PipelineWatch:
    """Adds checks to a job's pipelines, and reads what they noted."""

    def __init__(self, notes: Callable[[], bytes]) -> None:
        """`notes` gives the private file's path. It is called only for a script that has a pipeline."""
        self._notes = notes
        self._stages: list[_PipelineStage] = []

    def line(self, line: bytes, pipefail: bool | None) -> bytes:
        """If `pipefail` is set either way, the line stays as it is, and its shell gets the option."""
        return self._script(line, is_bash=True) if pipefail is None else line

    def argv(self, argv: Sequence[bytes], pipefail: bool | None) -> Sequence[bytes]:
        if pipefail is False or (at := _own_script(argv)) is None:
            return argv
        is_bash = _is_bash(argv[:at])  # An older `sh` has no pipefail.
        script = b"set -o pipefail; " + argv[at] if pipefail and is_bash else self._script(argv[at], is_bash)
        return (*argv[:at], script, *argv[at + 1 :])

    def failure(self) -> Exit | None:
        """The first failure that a pipeline hid, if any."""
        if not self._stages:
            return None
        with suppress(OSError), open(self._notes(), "rb") as notes:
            for note in filter(None, map(_NOTES.match, notes)):
                codes = list(map(int, note[2].split()))
                for stage, code in zip(self._stages[int(note[1]) :], codes, strict=False):
                    if code not in (0, 128 + signal.SIGPIPE, stage.answer):
                        return Exit(code, part=f"{printable(stage.name, 60)}, in a pipeline")
        return None

    def _script(self, text: bytes, is_bash: bool) -> bytes:
        if not _PIPE.search(text):
            return text
        try:
            script = Script(text)
        except BashSyntaxError:  # The shell will say what is wrong.
            return text
        edits = list(self._inner_scripts(script, is_bash))
        for pipeline in script.pipelines:
            if len(pipeline.stages) > 1 and not (
                pipeline.stages[0].is_tested or _is_fragile(script, pipeline)
            ):
                check = self._check_after if is_bash and not pipeline.in_background else self._check_each
                edits += check(pipeline, len(self._stages))
                self._stages += [_stage(script, command) for command in pipeline.stages[:-1]]
        pieces, done = [], 0
        for start, end, added in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [text[done:start], added]
            done = end
        return b"".join([*pieces, text[done:]])

    def _inner_scripts(self, script: Script, is_bash: bool) -> Iterator[_Edit]:
        """The edits for the scripts inside `bash -c '...'` and `eval '...'`."""
        for command in script.commands:
            words = script.words(command)
            is_eval = len(words) == 2 and words[0] == b"eval"
            at = 1 if is_eval else _own_script(words)
            if at is not None and not command.is_tested and is_literal(script[command.words[at]]):
                inner = self._script(words[at], is_bash if is_eval else _is_bash(words[:at]))
                if inner != words[at]:
                    yield *command.words[at], quoted(inner)

    def _check_after(self, pipeline: Pipeline, first: int) -> list[_Edit]:
        """`case` changes no status but `$?`, and a pipeline of subshells brings that back with the others."""
        codes = [b"${PIPESTATUS[%d]}" % at for at in range(len(pipeline.stages))]
        note = b'$(echo "%d %s" >>%s)' % (first, b" ".join(codes[:-1]), quoted(self._notes()))
        again = b"|".join(b'(exit "%s%s")' % (code, note * (not at)) for at, code in enumerate(codes))
        # Before `&&`, a failure sets off no ERR trap for a second time.
        check = b"case %s in (%s) ;; (*) %s && case 0 in (0) esac ;; esac" % (
            b"".join(codes),
            b"0" * len(codes),
            again,
        )
        end = pipeline.stages[-1].end
        return [(pipeline.start, pipeline.start, b"{ "), (end, end, b"; %s 2>/dev/null; }" % check)]

    def _check_each(self, pipeline: Pipeline, first: int) -> list[_Edit]:
        """Checks each stage by itself, since `sh` and the background have no PIPESTATUS to read."""
        edits = []
        for number, stage in enumerate(pipeline.stages[:-1], first):
            note = b'{ set -- $?; echo "%d $1" >>%s; exit "$1"; } 2>/dev/null' % (
                number,
                quoted(self._notes()),
            )
            joint = b"||" if stage.words else b";"  # Before `||`, a group would run without `set -e`.
            edits += [
                (stage.start, stage.start, b"{ ( "),
                (stage.end, stage.end, b" ) %s %s; }" % (joint, note)),
            ]
        return edits


def _own_script(argv: Sequence[bytes]) -> int | None:
    """Which word is the script of a shell that the command runs on this node."""
    if len(argv) < 3:
        return None
    is_wrapped = os.path.basename(argv[0]) in _WRAPPERS  # Not xargs, which would edit the checks.
    for shell in range(len(argv) if is_wrapped else 1):
        if os.path.basename(argv[shell]) in (b"bash", b"sh", b"dash"):
            return script_position(argv, shell)
    return None


def _is_fragile(script: Script, pipeline: Pipeline) -> bool:
    """Inside `$( )`, bash misreads commands that follow a here-document's `<<` on its line."""
    if not script.delimiters:
        return False
    around = (span for span, kind in script.contexts if kind is Context.SUBSTITUTION)
    return any(span.start < pipeline.start < span.end and b"<<" in script[span] for span in around)


def _is_bash(words: Sequence[bytes]) -> bool:
    return b"bash" in map(os.path.basename, words)


def _stage(script: Script, command: ShellCommand) -> _PipelineStage:
    words = [os.path.basename(word) for word in script.words(command)]
    if not words:
        lasts = [_stage(script, pipeline.stages[-1]) for pipeline in command.last_pipelines]
        answer = next((last.answer for last in lasts if last.answer), None)
        return _PipelineStage(lasts[-1].name if lasts else b"a command", answer)
    if words[0] not in _RUN_ANOTHER:
        return _PipelineStage(words[0], 1 if _ANSWERS.fullmatch(words[0]) else None)
    # The program is the first word that is neither an option, a number nor a variable.
    program = next(
        (word for word in words if word not in _RUN_ANOTHER and not re.match(rb"[-0-9{]|\w+=", word)),
        words[0],
    )
    answer = _XARGS_FAILURE if b"xargs" in words else 1
    return _PipelineStage(program, answer if _ANSWERS.fullmatch(program) else None)
