"""From the programs that a command names to all of the user's code that they lead to."""

import os
import re
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pilotage.core.footprint.command import scripts, tools
from pilotage.core.footprint.command.bash import VARIABLE
from pilotage.core.footprint.command.mentions import Mentions, Named, mentions_of
from pilotage.core.footprint.files.content import bytes_of, describe, is_folder, stamp_of, status_of
from pilotage.core.footprint.paths import UNKNOWN, absolute, is_within, without_detours
from pilotage.core.footprint.programs.editable import editable_folders
from pilotage.core.footprint.record import Seen, Use
from pilotage.core.footprint.subject import FootprintSpec

# What comes with the machine, and what only sets up a shell. Many sites keep users' files in /share.
_SYSTEM = re.compile(
    rb"(?:/usr(?:/local)?)?/(?:s?bin|lib(?:32|64|exec)?|etc|nix|snap|cvmfs)/|/usr(?:/local)?/share/"
    rb"|.*/(?:site-packages/|etc/profile\.d/|(?:\.bashrc|\.bash_profile|\.profile|bin/activate|init/bash)$)"
)
_FIRST_LINE_OF_BASH = re.compile(rb"#![^\n]*\b(?:ba|da|k|z)?sh\b")
_FIRST_LINE_OF_PYTHON = re.compile(rb"#![^\n]*?(/\S*/)?((?:python|pypy)[\d.]*)(?!\S)")
_LONGEST_SCRIPT = 2**20
_SEARCHED_BYTES = 64 * 2**20
_MOST_FILES = 1000

Folders = tuple[bytes, ...]


class _Candidate(NamedTuple):
    """A file that may be code."""

    path: bytes
    cwd: bytes
    roots: Folders
    """Where its imports are looked for."""
    is_module: bool = False
    is_guess: bool = False
    """A string may as well name data, so it counts only if the file is a program."""


class CodeSearch:
    """Finds the user's programs that a command runs, and the scripts and modules that these name."""

    def __init__(self, mentions: Mentions, cwd: bytes, env: Mapping[bytes, bytes]) -> None:
        self.files: dict[bytes, Seen] = {}
        self.system: dict[bytes, Seen] = {}
        self.on_path: dict[bytes, bytes] = {}
        self.variables: set[bytes] = set()
        self.built: set[bytes] = set()
        """Programs that are not scripts, if the job runs a compiler or the like."""
        self._env, self._cwd = env, cwd
        self._roots = tuple(
            os.path.join(cwd, each) for each in env.get(b"PYTHONPATH", b"").split(b":") if each
        )
        self._own_path: Folders = ()
        """The folders of any PATH that the job sets for itself."""
        self._environments: set[bytes] = set()
        self._installed: Folders = ()
        """The folders that editable installs add to Python's path."""
        self._candidates: deque[_Candidate] = deque()
        self._binaries: set[bytes] = set()
        self._follow_mentions(mentions, UNKNOWN)
        self.entries = [
            without_detours(candidate.path, cwd)
            for candidate in self._candidates
            if not (candidate.is_module or candidate.is_guess)
        ]
        """What the command itself runs, whether or not it exists yet."""
        searched = self._roots, self._own_path
        self._read_candidates()
        if searched != (self._roots, self._own_path):  # As after `source env.sh`.
            self._follow_mentions(mentions, UNKNOWN)
            self._read_candidates()

    def _read_candidates(self) -> None:
        tried: set[tuple[bytes, bool]] = set()
        while self._candidates and len(self.files) < _MOST_FILES:
            candidate = self._candidates.popleft()
            path = without_detours(candidate.path, self._cwd)
            if (path, False) not in tried and (path, candidate.is_guess) not in tried:
                tried.add((path, candidate.is_guess))
                self._read(path, candidate)

    def _follow_mentions(self, mentions: Mentions, home: bytes) -> None:
        """`home` is the folder of the script that they are from."""
        self.variables |= mentions.variables
        self._roots = _extended(self._roots, b"PYTHONPATH", mentions, home)
        own_path = _extended(self._own_path, b"PATH", mentions, home)
        self._own_path = tuple(dict.fromkeys(without_detours(folder, self._cwd) for folder in own_path))
        for program in mentions.programs:
            self._follow_program(program, home)
        for script in mentions.scripts:
            for path in self._places(script, home):
                if path.endswith(b"/bin/activate"):
                    self._add_environment(path)
                self._candidates.append(_Candidate(path, script.cwd, self._roots))
        for text, cwd in mentions.sources:
            folder = self._cwd if UNKNOWN in cwd else cwd
            self._follow_source(text, folder, cwd, (folder, *self._roots))

    def _follow_program(self, program: Named, home: bytes) -> None:
        name = os.path.basename(program.text)
        if name in tools.BUILDERS:
            self.built = self._binaries
        elif name in (b"uv", b"poetry", b"pdm"):
            self._add_environment(self._cwd + b"/.venv/bin/python")
        is_bare = name == program.text
        for path in filter(None, [self._look_up(name)] if is_bare else self._places(program, home)):
            if not tools.INTERPRETER.fullmatch(name):
                self._candidates.append(_Candidate(path, program.cwd, self._roots))
                continue
            self._add_system(path := without_detours(path, self._cwd))
            if name.startswith(b"py"):
                self._add_environment(path)

    def _follow_source(self, text: bytes, folder: bytes, cwd: bytes, roots: Folders) -> None:
        cwd = self._cwd if UNKNOWN in cwd else cwd
        variables, commands, candidates = _names_in_source(text, folder, cwd, (*roots, *self._installed))
        self.variables.update(variables)
        self._candidates += candidates
        for name in commands:
            self._follow_program(Named(name, cwd), folder)

    def _places(self, named: Named, home: bytes) -> list[bytes]:
        """Where its folder is unknown, the job's, the script's and those between are all tried."""
        places = [_locate(named, home)]
        if UNKNOWN in named.text or (UNKNOWN in named.cwd and not named.text.startswith(b"/")):
            folders = [self._cwd]
            while len(home) > 1 and not is_within(self._cwd, home):
                folders += [home, home := os.path.dirname(home)]
            places += [absolute(_tail_of(named.text), folder) for folder in folders]
        return list(dict.fromkeys(filter(None, places)))

    def _add_environment(self, program: bytes) -> None:
        """Adds the Python environment that the program belongs to, and that of `pip install --user`."""
        for prefix in (os.path.dirname(os.path.dirname(program)), self._env.get(b"HOME", b"") + b"/.local"):
            if prefix not in self._environments:
                self._environments.add(prefix)
                self._installed += tuple(editable_folders(prefix))

    def _look_up(self, name: bytes) -> bytes | None:
        if name in tools.PREDICTABLE:
            return None
        if inherited := find_on_path(name, self._env.get(b"PATH", b"")):
            self.on_path[name] = inherited
        if (own := find_on_path(name, b":".join(self._own_path))) not in (None, inherited):
            self.on_path.pop(name, None)
        return own or inherited

    def _add_system(self, path: bytes) -> None:
        if status := status_of(path):
            self.system[path] = Seen(path, Use.READ, status.st_size)

    def _read(self, path: bytes, candidate: _Candidate) -> None:
        if is_system(path):
            if not candidate.is_guess:
                self._add_system(path)
            return
        if (status := status_of(path)) is None or is_folder(status):
            return
        if candidate.is_guess and not (status.st_mode & 0o111 and _is_program(path, stamp_of(status))):
            return
        seen = self.files[path] = describe(path, status, Use.READ, whole=True)
        text = _text_of(path, seen.digest)
        if text is None:
            self._binaries.add(path)
        elif _is_bash(path, text):
            values = tuple((name, self._env.get(name, b"")) for name in _variables_of(text))
            self._follow_mentions(
                _mentions_of(text, candidate.cwd, (*values, (b"0", path))), os.path.dirname(path)
            )
        elif candidate.is_module:
            self._follow_source(text, os.path.dirname(path), candidate.cwd, candidate.roots)
        else:
            search_path = b":".join((*self._own_path, self._env.get(b"PATH", b"")))
            if (python := _FIRST_LINE_OF_PYTHON.match(text)) and (
                program := python[1] + python[2] if python[1] else find_on_path(python[2], search_path)
            ):
                self._add_environment(program)
            folder = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)
            self._follow_source(text, folder, candidate.cwd, (folder, *candidate.roots))


def may_read(subject: FootprintSpec, variable: bytes) -> bool:
    """Its name is in the command, or in the user's code that the command leads to, compiled or not."""
    command = subject.command
    if variable in (command if isinstance(command, bytes) else b" ".join(command)) + (subject.setup or b""):
        return True
    code = CodeSearch(mentions_of(subject, os.environb), subject.cwd, os.environb)
    return any(_holds(path, seen.digest, variable) for path, seen in code.files.items())


def is_system(path: bytes) -> bool:
    return _SYSTEM.match(path) is not None


def find_on_path(name: bytes, search_path: bytes) -> bytes | None:
    folders = (folder for folder in search_path.split(b":") if folder.startswith(b"/"))
    paths = (os.path.join(folder, name) for folder in folders if UNKNOWN not in name)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def _locate(named: Named, home: bytes) -> bytes | None:
    """A folder that a script works out, as with `$(dirname "$0")`, is most likely its own."""
    return absolute(*named) or absolute(named.text.rpartition(UNKNOWN)[2].lstrip(b"/"), home)


def _tail_of(text: bytes) -> bytes:
    """The path after its unknown part, without any leading `../`."""
    return re.sub(rb"^(?:\.{0,2}/)+", b"", text.rpartition(UNKNOWN)[2])


def _extended(folders: Folders, variable: bytes, mentions: Mentions, home: bytes) -> Folders:
    """A later setting comes first, as it mostly puts its folders before those that it was given."""
    added = [_locate(folder, home) for name, folder in mentions.search_paths if name == variable]
    return (*dict.fromkeys(folder for folder in added if folder and folder not in folders), *folders)


def _is_bash(path: bytes, text: bytes) -> bool:
    if text.startswith(b"#!"):
        return _FIRST_LINE_OF_BASH.match(text) is not None
    return path.endswith((b".sh", b".bash")) or not scripts.SUFFIX.fullmatch(path)


# A worker runs the same scripts again and again, so it reads each version of one only once.


@lru_cache(256)
def _text_of(path: bytes, digest: bytes) -> bytes | None:
    """Returns None for a compiled program."""
    text = bytes_of(path, _LONGEST_SCRIPT)
    return None if text is None or b"\0" in text else text


@lru_cache(256)
def _is_program(path: bytes, stamp: int) -> bool:
    """The first bytes decide, since some file systems call every file executable."""
    return (bytes_of(path, 4) or b"").startswith((b"#!", b"\x7fELF"))


@lru_cache(4096)
def _holds(path: bytes, digest: bytes, text: bytes) -> bool:
    return text in (bytes_of(path, _SEARCHED_BYTES) or b"")


@lru_cache(64)
def _variables_of(text: bytes) -> frozenset[bytes]:
    return frozenset({b"HOME", *VARIABLE.findall(text)})


@lru_cache(64)
def _mentions_of(text: bytes, cwd: bytes, values: tuple[tuple[bytes, bytes], ...]) -> Mentions:
    mentions = Mentions(dict(values), cwd)
    mentions.add_line(text, cwd)
    return mentions


@lru_cache(256)
def _names_in_source(
    text: bytes, folder: bytes, cwd: bytes, roots: Folders
) -> tuple[list[bytes], list[bytes], list[_Candidate]]:
    """Its variables, the commands that it looks up, and the files that it may lead to."""
    roots = tuple(dict.fromkeys((*roots, *scripts.added_folders(text, folder, cwd))))
    candidates = [
        _Candidate(path, cwd, roots, is_module=True) for path in scripts.modules_in(text, folder, roots)
    ]
    named = (absolute(name, base) for name in scripts.scripts_in(text) for base in (cwd, folder))
    candidates += [_Candidate(path, cwd, roots) for path in named if path]
    # A program that is run in a folder of results is named from there, as `../sim`.
    words = (each for word in scripts.programs_in(text) for each in (word, _tail_of(word)))
    guessed = dict.fromkeys(absolute(word, base) for word in words for base in (cwd, folder))
    candidates += [_Candidate(path, cwd, roots, is_guess=True) for path in guessed if path]
    return scripts.variables_in(text), scripts.commands_in(text), candidates
