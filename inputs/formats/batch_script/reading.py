"""A command line of `sbatch` or `srun`, with its variables and its script, as one `SlurmRequest`."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence

from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import interpreter_of
from pilotage.core.text import printable
from pilotage.core.units import format_size
from pilotage.inputs.formats.batch_script.directives import read_directives, refuse_foreign_directives
from pilotage.inputs.formats.batch_script.flags import SBATCH, SRUN, FlagTable, Given
from pilotage.inputs.formats.batch_script.request import SlurmRequest, request_from
from pilotage.inputs.text.reading import STDIN, error_at, normalise, read_text, source_name

MAX_SCRIPT_BYTES = 4 * 2**20
"""Slurm's own default."""
_STREAM = re.compile(rb"/dev/stdin|/(?:dev|proc/self)/fd/[0-9]+")


def read_sbatch(
    argv: Sequence[str], environ: Mapping[str, str], folder: bytes, read_stream: Callable[[bytes], bytes]
) -> SlurmRequest:
    """`folder` is the caller's, and `read_stream` reads its /dev/stdin or /dev/fd/N."""
    given, words = _split(SBATCH, argv)
    typed = request_from(given)
    if typed.help or typed.version:
        return typed
    if typed.wrap is not None:
        if words:
            raise InputError("Script arguments not permitted with --wrap option")
        script = b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n%s\n" % typed.wrap
        return request_from(SBATCH.in_variables(environ), given, script=script)
    if not words or _STREAM.fullmatch(words[0]):
        name = printable(words[0]) if words else source_name(STDIN)
        script = normalise(read_stream(words[0] if words else b"/dev/stdin"), name)
        return script_request(script, name, words, environ, given)
    path = _find_script(words[0], folder, environ)
    script = read_text(os.fsdecode(path), MAX_SCRIPT_BYTES)
    return script_request(script, printable(words[0]), [path, *words[1:]], environ, given)


def read_srun(argv: Sequence[str], environ: Mapping[str, str]) -> SlurmRequest:
    given, words = _split(SRUN, argv)
    return request_from(SRUN.in_variables(environ), given, words=words)


def script_request(
    script: bytes, name: str, words: Sequence[bytes], environ: Mapping[str, str], typed: Iterable[Given] = ()
) -> SlurmRequest:
    """What was typed wins over the variables, and they win over the script."""
    if len(script) > MAX_SCRIPT_BYTES:
        raise InputError(f"{name} is larger than a batch script's limit of {format_size(MAX_SCRIPT_BYTES)}")
    if not script.strip():
        raise InputError(f"{name} is empty")
    if not (script.startswith(b"#!") and interpreter_of(script)):
        raise error_at(name, 1, "a batch script must start with #! and its interpreter, as in #!/bin/bash")
    layers = read_directives(script, name), SBATCH.in_variables(environ), typed
    request = request_from(*layers, words=words, script=script)
    if not request.ignore_pbs:
        refuse_foreign_directives(script, name)
    return request


def _split(table: FlagTable, argv: Sequence[str]) -> tuple[list[Given], list[bytes]]:
    given, rest = table.split([(word, "") for word in argv])
    if rest and rest[0][0] == ":":
        raise InputError("':' starts another part of a heterogeneous job, and those are not honoured")
    return given, [os.fsencode(word) for word, _ in rest]


def _find_script(word: bytes, folder: bytes, environ: Mapping[str, str]) -> bytes:
    path = os.path.join(folder, word)
    if b"/" in word or os.path.exists(path):
        return path
    found = shutil.which(os.fsdecode(word), os.R_OK, environ.get("PATH", ""))
    return os.fsencode(found) if found else path
