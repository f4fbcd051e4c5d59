"""`jobs --commands`: each job as one line of a task list that does the same work."""

import os
import re
from functools import lru_cache

from pilotage.core.quoting import as_word, quoted
from pilotage.core.spec import Blanks, Template

_INDEX_VARIABLES = (b"PILOTAGE_INDEX", b"SLURM_ARRAY_TASK_ID")
_LARGEST_SCRIPT = 2**20


def obstacle(template: Template) -> str | None:
    """What no line can stand for."""
    if template.roles:
        return "a gang or an MPI job"
    return "a job in a container" if template.needs_container else None


def task_line(template: Template, blanks: Blanks, folder: bytes) -> bytes:
    """For a list that is run in `folder`."""
    program = template.program
    command, cwd = os.fsencode(blanks.command(program)), blanks.fill(program.cwd)
    variables = dict.fromkeys(_index_variables(template, command, cwd), b"%d" % (blanks.index or 0))
    variables |= {name: blanks.fill(text) for name, text in program.env}
    exports = [b"%s=%s" % (name, as_word(value)) for name, value in variables.items() if _is_name(name)]
    steps = [b"cd " + as_word(cwd)] * (cwd != folder)
    steps += [b"export " + b" ".join(exports)] * bool(exports)
    steps += _redirections(template, blanks)
    steps += [b"set -o pipefail"] * bool(program.pipefail)
    steps += [b"eval " + quoted(program.setup)] if program.setup else []
    if others := [quoted(b"%s=%s" % item) for item in variables.items() if not _is_name(item[0])]:
        command = b"env %s bash -c %s" % (b" ".join(others), quoted(command))
    return _one_line(b"".join(step + b" || exit; " for step in steps) + command)


def _is_name(name: bytes) -> bool:
    return re.fullmatch(rb"[A-Za-z_]\w*", name) is not None


def _index_variables(template: Template, command: bytes, cwd: bytes) -> list[bytes]:
    """The new list would number its jobs anew."""
    if template.kind != "list":
        return list(_INDEX_VARIABLES) * (template.kind == "array")
    name, text = _INDEX_VARIABLES[0], command + b" " + (template.program.setup or b"")
    paths = (os.path.join(cwd, word) for word in re.findall(rb"[^\s;&|<>()'\"=]+", text))
    return [name] * (name in text or any(map(_mentions_index, paths)))


@lru_cache(maxsize=4096)
def _mentions_index(path: bytes) -> bool:
    try:
        if not os.path.isfile(path) or not (
            os.access(path, os.X_OK) or os.path.getsize(path) <= _LARGEST_SCRIPT
        ):
            return False
        with open(path, "rb") as file:
            return _INDEX_VARIABLES[0] in file.read(64 * _LARGEST_SCRIPT)
    except OSError:
        return False


def _redirections(template: Template, blanks: Blanks) -> list[bytes]:
    texts = template.program.stdout, template.program.stderr
    out, err = (None if text is None else blanks.fill(text) for text in texts)
    words = [b">" + as_word(out)] if out else []
    words += [b"2>&1" if err == out else b"2>" + as_word(err)] if err else []
    folders = {
        as_word(os.path.dirname(path))
        for path in (out, err)
        if path and path != b"/dev/null" and b"/" in path[1:]
    }
    return [b"mkdir -p -- " + folder for folder in sorted(folders)] + [b"exec " + b" ".join(words)] * bool(
        words
    )


def _one_line(script: bytes) -> bytes:
    """Whatever line breaks or control characters it has."""
    if not re.search(r"[\0-\x08\n-\x1f\x7f-\x9f]|\\\Z", os.fsdecode(script)):
        return script
    return b"eval $'%s'" % re.sub(rb"[^ -&(-\[\]-~]", lambda byte: b"\\x%02x" % byte[0][0], script)
