"""The names in a command, and what each seems to be for. Nothing here opens a file."""

import glob
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pilotage.core.footprint.command import tools
from pilotage.core.footprint.command.bash import VARIABLE, Shell, Word
from pilotage.core.footprint.command.scripts import SUFFIX
from pilotage.core.footprint.paths import UNKNOWN, absolute, without_detours
from pilotage.core.footprint.record import Use
from pilotage.core.footprint.subject import FootprintSpec

_REDIRECTIONS = {b"<": Use.FED, b"<>": Use.READ, b">": Use.MADE, b">|": Use.MADE, b">>": Use.APPENDED}
_PRECEDENCE = (Use.REMOVED, Use.FED, Use.READ, Use.DECLARED, Use.APPENDED, Use.MADE)
_OPTION_OF_WRAPPER = re.compile(rb"-|\d|\w+=")
_INLINE_FLAG = re.compile(rb"-[a-z]*c[a-z]*")
# As in `-ia.txt`, `@a.txt`, `--data=@a.txt` and `file:a.txt`. One letter after another is rather a flag.
_ATTACHED = re.compile(rb"(?:(?:[\w-]+=|-\w)?(?:@|file://|[A-Za-z]\w*:(?!//))|-[A-Za-z](?=..))([^\0=\s]+)")
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*")
_DESCRIPTOR = re.compile(rb"[\d\0]*-?")
_LONGEST_PATH = 4096
_MOST_ARGUMENTS = 100
_DEEPEST = 8


class Named(NamedTuple):
    """Some text of a command, with the folder in which it is used."""

    text: bytes
    cwd: bytes


class Mentions:
    """The programs, files and variables that a command or a bash script names."""

    def __init__(self, env: Mapping[bytes, bytes], start: bytes) -> None:
        """`start` is the folder in which the job or the script starts."""
        self._env, self._start, self._depth, self._has_xargs = env, start, 0, False
        self.programs: list[Named] = []
        self.scripts: list[Named] = []
        """Files that are given to an interpreter."""
        self.sources: list[Named] = []
        """Code in another language than bash, as after `python -c`."""
        self.files: dict[bytes, Use] = {}
        """Any word may be a file. It is taken to be READ unless the command says otherwise."""
        self.globs: dict[bytes, Use] = {}
        self.prefixes: dict[bytes, None] = {}
        """Those of the files that are given to a program which may add an ending to them."""
        self.made_folders: set[bytes | None] = set()
        self.variables: set[bytes] = set()
        self.search_paths: list[tuple[bytes, Named]] = []
        """Each folder of a PATH or PYTHONPATH that the text sets, with that name. The latest is first."""
        self.has_unknown_files = False

    def add_line(self, text: bytes, cwd: bytes) -> None:
        self._has_xargs |= b"xargs" in text
        if b"$" in text:
            self.variables.update(VARIABLE.findall(_COMMENT_LINE.sub(b"", text)))
        for words, redirections, folder, assignments in Shell(self._env, cwd).commands(text):
            for name, value in assignments:
                self._add_assignment(name, value, folder)
            self._add_command(words, folder, {operator: word.text for operator, word in redirections})
            for operator, target in redirections:
                if operator in _REDIRECTIONS:
                    self.add_file(target, folder, _REDIRECTIONS[operator])
                elif operator == b">&" and not _DESCRIPTOR.fullmatch(target.text):
                    self.add_file(target, folder, Use.MADE)

    def add_argv(self, argv: Sequence[bytes], cwd: bytes) -> None:
        self._add_command(list(map(Word, argv)), cwd, {})

    def add_file(self, word: Word, cwd: bytes, use: Use) -> None:
        if word.glob is None:
            path, known = self._path_of(word.text, cwd), self.files
        else:
            path, known = self._path_of(word.glob, glob.escape(cwd)), self.globs
        if path is None:
            self.has_unknown_files = True
        else:
            known[path] = max(use, known.get(path, use), key=_PRECEDENCE.index)

    def _path_of(self, text: bytes, cwd: bytes) -> bytes | None:
        return (path := absolute(text, cwd)) and without_detours(path, self._start)

    def _add_assignment(self, name: bytes, value: bytes, cwd: bytes) -> None:
        if name in (b"PATH", b"PYTHONPATH"):
            folders = (each for each in value.split(b":") if each.strip(UNKNOWN))
            self.search_paths[:0] = [(name, Named(folder, cwd)) for folder in folders]

    def _add_command(self, words: list[Word], cwd: bytes, streams: Mapping[bytes, bytes]) -> None:
        """`streams` are its redirections, by operator."""
        if not words:
            return
        program, arguments = words[0].text, words[1:]
        name = os.path.basename(program)
        is_tool = name == program or program.startswith((b"/bin/", b"/usr/bin/"))
        if is_tool and name in tools.WITHOUT_FILES:
            self.variables.update(word.text for word in arguments if name == b"printenv")
            if self._has_xargs and name in (b"echo", b"printf"):
                self._add_arguments(arguments, cwd, Use.READ)
        elif name in tools.WRAPPERS:
            rest = (at for at, word in enumerate(arguments) if not _OPTION_OF_WRAPPER.match(word.text))
            start = next(rest, len(arguments))
            for variable, _, value in (word.text.partition(b"=") for word in arguments[:start]):
                self._add_assignment(variable, value, cwd)
            self._add_arguments(arguments[:start], cwd, Use.READ)
            self._add_command(arguments[start:], cwd, streams)
        elif name in tools.SHELLS or tools.INTERPRETER.fullmatch(name):
            self.programs.append(Named(program, cwd))
            self._add_prefixes(arguments[1:], cwd)
            self._add_interpreted(arguments, cwd, streams, is_shell=name in tools.SHELLS)
        else:
            self.programs.append(Named(program, cwd))
            # As in `conda run -n study python fit.py`.
            inner = (at for at, word in enumerate(arguments) if tools.INTERPRETER.fullmatch(word.text))
            start = len(arguments) if name in tools.PREDICTABLE else next(inner, len(arguments))
            self._add_arguments(arguments[:start], cwd, Use.REMOVED if name in tools.REMOVERS else Use.READ)
            self._add_command(arguments[start:], cwd, streams)
            if name == b"mkdir":
                self.made_folders.update(self._path_of(word.text, cwd) for word in arguments)
            if name not in tools.PREDICTABLE and name not in tools.COPIERS:  # As in `torchrun fit.py`.
                self.scripts += [Named(text, cwd) for text, _ in arguments[:start] if SUFFIX.fullmatch(text)]
                self._add_prefixes(arguments[:start], cwd)

    def _add_interpreted(
        self, arguments: list[Word], cwd: bytes, streams: Mapping[bytes, bytes], is_shell: bool
    ) -> None:
        flag = b""
        for at, (text, _) in enumerate(arguments):
            if text == (b"-s" if is_shell else b"-"):
                self._add_arguments(arguments[at + 1 :], cwd, Use.READ)
                break
            if text.startswith(b"-") or flag in (b"-W", b"-X") or (is_shell and flag.endswith(b"o")):
                flag = flag if text == b"--" else text if text.startswith(b"-") else b""
                continue
            if is_shell and _INLINE_FLAG.fullmatch(flag):
                self._add_inner_line(text, cwd)
            elif not is_shell and flag == b"-m":
                self.sources.append(Named(b"import %s.__main__" % text, cwd))
                self._add_run_by_module([word.text for word in arguments[at + 1 :]], cwd)
            elif not is_shell and flag in (b"-c", b"-e"):
                self.sources.append(Named(text, cwd))
            else:
                self.scripts.append(Named(text, cwd))
            self._add_arguments(arguments[at + 1 :], cwd, Use.READ)
            return
        # With no script among its words, it runs its input.
        if b"<" in streams and (is_shell or SUFFIX.fullmatch(streams[b"<"])):
            self.scripts.append(Named(streams[b"<"], cwd))
        elif b"<<<" in streams and is_shell:
            self._add_inner_line(streams[b"<<<"], cwd)
        elif b"<<<" in streams:
            self.sources.append(Named(streams[b"<<<"], cwd))

    def _add_prefixes(self, arguments: list[Word], cwd: bytes) -> None:
        for word in arguments[:_MOST_ARGUMENTS]:
            text = word.text.rpartition(b"=")[2]
            if text and not text.startswith(b"-") and (path := self._path_of(text, cwd)):
                self.prefixes[path] = None

    def _add_run_by_module(self, words: list[bytes], cwd: bytes) -> None:
        """As in `-m cProfile fit.py` and `-m coverage run -m fit`."""
        self.scripts += [Named(word, cwd) for word in words if SUFFIX.fullmatch(word)]
        modules = (word for flag, word in pairwise(words) if flag == b"-m")
        self.sources += [Named(b"import %s.__main__" % module, cwd) for module in modules]

    def _add_inner_line(self, text: bytes, cwd: bytes) -> None:
        if self._depth < _DEEPEST:
            self._depth += 1
            self.add_line(text, cwd)
            self._depth -= 1

    def _add_arguments(self, arguments: list[Word], cwd: bytes, use: Use) -> None:
        for word in arguments:
            text = word.text
            if not text or len(text) > _LONGEST_PATH:
                continue
            if not text.startswith(b"-"):
                self.add_file(word, cwd, use)
            if (b"=" in text or b"," in text) and UNKNOWN not in text:  # As in `--reads=a.fq,b.fq`.
                parts = text.rpartition(b"=")[2].split(b",")
                if b"," in text and not text.startswith(b"-"):  # As in `year=1/a.csv,year=2/a.csv`.
                    parts += text.split(b",")
                for part in filter(None, parts):
                    self.add_file(Word(part), cwd, use)
            if use is Use.READ and (attached := _ATTACHED.fullmatch(text)) and not attached[1].isdigit():
                self.add_file(Word(attached[1]), cwd, use)


def mentions_of(subject: FootprintSpec, env: Mapping[bytes, bytes]) -> Mentions:
    mentions, command, cwd = Mentions(env, subject.cwd), subject.command, subject.cwd
    if subject.setup is not None:  # It may change the folder and the variables.
        line = command if isinstance(command, bytes) else os.fsencode(shlex.join(map(os.fsdecode, command)))
        command = b"%s\n%s" % (subject.setup, line)
    if isinstance(command, bytes):
        mentions.add_line(command, cwd)
    else:
        mentions.add_argv(command, cwd)
    for path in subject.streams:
        mentions.add_file(Word(path), cwd, Use.MADE)
    return mentions
