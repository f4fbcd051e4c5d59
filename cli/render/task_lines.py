"""`jobs --commands`: each job as one line of a task list that does the same work."""

import os
import re
import sys
from collections.abc import Iterable

from pilotage.cli.render.console import say
from pilotage.core.bash.quoting import as_word, quoted
from pilotage.core.footprint.programs.search import may_read
from pilotage.core.footprint.subject import INDEX_VARIABLES, subject_of
from pilotage.core.model.spec import Blanks, Template
from pilotage.core.protocol.requests import JobPage
from pilotage.inputs.options.values import current_folder

_INDEX = b"PILOTAGE_INDEX"


def print_task_list(pages: Iterable[JobPage]) -> None:
    folder = current_folder()
    for page in pages:
        for job in page.jobs:
            template = page.parts[job.part][1]
            if template.roles or template.needs_container or template.batch_job:
                what = "a gang or an MPI job" if template.roles else "a job in a container"
                what = "a batch job" if template.batch_job else what
                say(f"job {job.id} is {what}, which no line can run; use `pilotage retry`")
                line = b'echo "job %d is %s" >&2; exit 1' % (job.id, what.encode())
            else:
                attempt = job.attempts[-1].number if job.attempts else 1
                line = task_line(template, Blanks(job.row, job.index, job.id, attempt), folder)
            sys.stdout.buffer.write(line + b"\n")


def task_line(template: Template, blanks: Blanks, folder: bytes) -> bytes:
    """For a list that is run in `folder`."""
    program = template.program
    command, cwd = os.fsencode(blanks.command(program)), blanks.fill(program.cwd)
    variables = dict.fromkeys(_index_variables(template, blanks), b"%d" % (blanks.index or 0))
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


def _index_variables(template: Template, blanks: Blanks) -> list[bytes]:
    """The new list would number its jobs anew."""
    if template.kind != "list":
        return sorted(INDEX_VARIABLES) * (template.kind == "array")
    return [_INDEX] * may_read(subject_of(template, template.program, blanks), _INDEX)


def _redirections(template: Template, blanks: Blanks) -> list[bytes]:
    texts = template.program.stdout, template.program.stderr
    out, err = (None if text is None else blanks.fill(text) for text in texts)
    words = [b">" + as_word(out)] if out else []
    words += [b"2>&1" if err == out else b"2>" + as_word(err)] if err else []
    folders = {os.path.dirname(path) for path in (out, err) if path} - {b"", b"/", b"/dev"}
    steps = [b"mkdir -p -- " + as_word(folder) for folder in sorted(folders)]
    return steps + [b"exec " + b" ".join(words)] * bool(words)


def _one_line(script: bytes) -> bytes:
    """Whatever line breaks or control characters it has."""
    if not re.search(r"[\0-\x08\n-\x1f\x7f-\x9f]|\\\Z", os.fsdecode(script)):
        return script
    return b"eval $'%s'" % re.sub(rb"[^ -&(-\[\]-~]", lambda byte: b"\\x%02x" % byte[0][0], script)
