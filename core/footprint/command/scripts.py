"""What a script that is not bash names: modules, other scripts and variables. Its text is only searched."""

import os
import re
from collections.abc import Iterator, Sequence

SUFFIX = re.compile(rb".*\.(?:py|sh|bash|R|r|jl|pl|pm|rb|js|m|awk)", re.S)

_START = rb"(?m)(?:^|[;:])[ \t]*"
_IMPORT = re.compile(_START + rb"import[ \t]+([\w., \t]+)")
_FROM = re.compile(_START + rb"from[ \t]+(\.*)([\w.]*)[ \t]+import[ \t]*(\([^)]*|(?:\\\n|[^\n;#])*)")
_STRING = re.compile(rb"""["']([\w./-]+)["']""")
_SCRIPT_IN_STRING = re.compile(rb"""["' ]([\w./-]+\.(?:py|sh|bash|R|r|jl|pl|pm|rb|js))(?=["' ])""")
_RUNS_PROGRAMS = re.compile(rb"subprocess|child_process|(?:system2?|popen|exec[lv]\w*)\s*\(|run\(`|`\.\.?/")
_PROGRAM_IN_STRING = re.compile(rb"""(?:["'`]|[ ;&|](?=\.\.?/))([\w./-]*\w)(?=["'` ])""")
_CALLED = re.compile(rb"""\b(?:run|call|check_\w+|[Pp]open|system2?)\([\s\[(]*f?["'`](\w[\w.+-]*)["'` ]""")
_MOST_PROGRAMS = 200
_VARIABLE = re.compile(rb"""(?:environ(?:\.get\(|\[)|getenv\(|ENV[\[{]|process\.env\.)\s*["']?(\w+)""")


def variables_in(text: bytes) -> list[bytes]:
    return _VARIABLE.findall(text)


def scripts_in(text: bytes) -> list[bytes]:
    return _SCRIPT_IN_STRING.findall(text)


def programs_in(text: bytes) -> list[bytes]:
    """Words that may be paths of programs, if it runs any. Those with a folder are the likeliest."""
    words = dict.fromkeys(_PROGRAM_IN_STRING.findall(text) if _RUNS_PROGRAMS.search(text) else ())
    return sorted(words, key=lambda word: b"/" not in word)[:_MOST_PROGRAMS]


def commands_in(text: bytes) -> list[bytes]:
    """The names that it has looked up on PATH."""
    return list(dict.fromkeys(_CALLED.findall(text) if _RUNS_PROGRAMS.search(text) else ()))


def added_folders(text: bytes, folder: bytes, cwd: bytes) -> list[bytes]:
    """Where a Python script may have told its imports to look."""
    lines = (line for line in text.splitlines() if b"sys.path" in line) if b"sys.path" in text else ()
    names = [name for line in lines for name in (b"..", *_STRING.findall(line))]
    bases = (folder, os.path.dirname(folder), cwd)
    return [os.path.normpath(os.path.join(base, name)) for name in names for base in bases]


def modules_in(text: bytes, folder: bytes, roots: Sequence[bytes]) -> Iterator[bytes]:
    """The files that its imports could mean. `folder` is the script's own."""
    for names in _IMPORT.findall(text):
        for words in filter(None, map(bytes.split, names.split(b","))):
            yield from _files_of(words[0].split(b"."), roots)
    for dots, module, names in _FROM.findall(text):
        places = [os.path.normpath(folder + b"/.." * (len(dots) - 1))] if dots else roots
        parents = module.split(b".") if module else []
        yield from _files_of(parents, places)
        if packages := [path for place in places if os.path.isdir(path := os.path.join(place, *parents))]:
            for name in re.findall(rb"\w+", names):
                yield from _files_of([name], packages)


def _files_of(parts: list[bytes], roots: Sequence[bytes]) -> Iterator[bytes]:
    for path in roots:
        for part in parts:
            path = os.path.join(path, part)
            yield path + b".py"
            yield path + b"/__init__.py"
