"""Where `--stdout` and `--stderr` lead, for the worker that writes there and the client that reads."""

import os
from collections import Counter
from zlib import crc32

from pilotage.core.model.spec import Blanks, Template, Text
from pilotage.core.output import STDERR, STDOUT
from pilotage.core.payload.file_patterns import JobNames, expand_pattern

DISCARDED = b"/dev/null"
_STREAMS = {b"/dev/stdout": STDOUT, b"/dev/fd/1": STDOUT, b"/dev/stderr": STDERR, b"/dev/fd/2": STDERR}
_LONGEST_NAME = 200

Paths = tuple[bytes | None, bytes | None]
"""For stdout and for stderr."""


def destinations(stdout: bytes | None, stderr: bytes | None) -> tuple[bytes | str, bytes | str]:
    """For each, a path or a stream of the kept output. /dev/stdout and /dev/stderr are the job's own."""
    given = {STDOUT: stdout, STDERR: stderr}

    def follow(stream: str) -> bytes | str:
        stream = _STREAMS.get(given[stream] or b"", stream)
        path = given[stream]
        return stream if path is None or path in _STREAMS else path

    return follow(STDOUT), follow(STDERR)


def given_paths(template: Template, member: int, blanks: Blanks) -> Paths:
    """From the member's folder. Members of a gang that name one file would empty it, so each has its own."""
    if template.batch_job:
        program = template.role_of(member)[0].program if template.roles else template.program
        job = JobNames.of(template.batch_job, blanks)
        stdout, stderr = _filled(program.stdout, blanks), _filled(program.stderr, blanks)
        return stdout and expand_pattern(stdout, job), stderr and expand_pattern(stderr, job)
    if not template.roles:
        return _filled(template.program.stdout, blanks), _filled(template.program.stderr, blanks)
    role, rank = template.role_of(member)
    writers: Counter[bytes] = Counter()
    for each in template.roles:
        names = (blanks.fill(name) for name in (each.program.stdout, each.program.stderr) if name is not None)
        writers.update({_whole(blanks.fill(each.program.cwd), name): each.replicas for name in names})

    def own(name: bytes | None) -> bytes | None:
        if not name or name == DISCARDED or name in _STREAMS:
            return name
        if writers[_whole(blanks.fill(role.program.cwd), name)] < 2:
            return name
        stem, extension = os.path.splitext(name)
        return b"%s.%s.%d%s" % (stem, role.name.encode(), rank, extension)

    return own(_filled(role.program.stdout, blanks)), own(_filled(role.program.stderr, blanks))


def files_of(template: Template, member: int, blanks: Blanks) -> Paths:
    """Absolute. None for a stream that is kept in the state folder."""
    program = template.role_of(member)[0].program if template.roles else template.program
    if program.stdout is None and program.stderr is None:
        return None, None
    folder = blanks.fill(program.cwd)
    stdout, stderr = (
        os.path.join(folder, each) if isinstance(each, bytes) else None
        for each in destinations(*given_paths(template, member, blanks))
    )
    return stdout, stderr


def set_aside_path(path: bytes, job: int, attempt: int) -> bytes:
    """Where `attempt` moves what it finds in the file. It is hidden, so `cat out/*` gives only results."""
    folder, name = os.path.split(os.path.realpath(path))
    if len(name) > _LONGEST_NAME:
        name = b"%x" % crc32(name)
    return os.path.join(folder, b".%s.job-%d.before-attempt-%d" % (name, job, attempt))


def _filled(text: Text | None, blanks: Blanks) -> bytes | None:
    return None if text is None else blanks.fill(text)


def _whole(folder: bytes, name: bytes) -> bytes:
    return os.path.normpath(os.path.join(folder, name))
