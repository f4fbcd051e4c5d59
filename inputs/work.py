"""Each form of WORK, turned into what the matcher queues. A reader is imported when its form is used."""

import os
import re
import shlex
from collections.abc import Sequence
from hashlib import blake2b

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.spec import Stage, Work
from pilotage.core.text import printable
from pilotage.inputs.formats.task_list.lookalikes import MAX_JDL_BYTES, is_jdl, refuse_lookalikes
from pilotage.inputs.formats.task_list.reader import task_list_stages
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.mpi import as_gangs
from pilotage.inputs.options.shared_files import refuse_shared_files
from pilotage.inputs.options.values import OptionError, absolute, as_bytes, as_items
from pilotage.inputs.placeholders.finding import BUILT_IN, canonical
from pilotage.inputs.sweeps import (
    UserCommand,
    array_stage,
    grid,
    item_stages,
    parse_indices,
    refuse_too_many,
    refuse_unusable_variables,
    row_stages,
)
from pilotage.inputs.text.invisible import invisible_notices, without_invisible_margins
from pilotage.inputs.text.reading import STDIN, InputFile, decode, error_at, read_text, source_name

TypedCommand = str | bytes | Sequence[object]
"""A string is a bash line, and a list is an argv."""

_STREAM = re.compile(rb"-|/dev/stdin|/(?:dev|proc/\w+)/fd/\d+")


def file_work(source: InputFile, options: JobOptions) -> Work:
    """A file, or stdin for "-". Its name tells its form, but JDL is known by its text too."""
    suffix = os.path.splitext(source)[1].lower()
    if suffix in (".csv", ".tsv"):
        raise InputError(f"{source_name(source)} is a table: write --table FILE -- COMMAND {{column}}")
    if suffix == ".jdl":
        return _jdl_work(source, read_text(source, MAX_JDL_BYTES), options)
    return yaml_work(source, options) if suffix in (".yaml", ".yml") else task_list_work(source, options)


def _jdl_work(source: InputFile, text: bytes, options: JobOptions) -> Work:
    from pilotage.inputs.formats.jdl import read_jdl

    jdl, origin = read_jdl(source, text, options), _origin(source, options)
    return _work(printable(origin), (origin,), jdl.stages, options, jdl.notices)


def task_list_work(source: InputFile, options: JobOptions) -> Work:
    if is_jdl(text := read_text(source)):
        return _jdl_work(source, text, options)
    name, origin = source_name(source), _origin(source, options)
    text = without_invisible_margins(text)
    refuse_lookalikes(text, name, options)
    in_force = options
    if b"#SWARM" in text:
        from pilotage.inputs.formats.task_list.swarm import with_swarm_options

        in_force = with_swarm_options(text, name, options)
    if b"DISBATCH" in text or re.search(rb"#(?i:disbatch)", text):
        from pilotage.inputs.formats.task_list.disbatch import disbatch_stages

        stages = disbatch_stages(text, name, origin, in_force)
    else:
        stages = task_list_stages(text, name, in_force)
    work = _work(printable(origin), (origin,), stages, options)
    return structs.replace(work, max_running=in_force.max_running)


def yaml_work(source: InputFile, options: JobOptions) -> Work:
    from pilotage.inputs.formats.workflow import read_workflow
    from pilotage.inputs.text.yaml_text import MAX_YAML_BYTES, parse_documents

    text, name, origin = read_text(source, MAX_YAML_BYTES), source_name(source), _origin(source, options)
    documents, notices = parse_documents(text, name), invisible_notices(text, name)
    if isinstance(documents[0].value, dict) and "kind" in documents[0].value:
        from pilotage.inputs.formats.kubernetes import read_pods

        pods = read_pods(documents, source, options)
        return _work(printable(origin), (origin,), pods.stages, options, notices + pods.notices)
    if len(documents) > 1:
        raise documents[1].error("a workflow is one document, but a second one starts here")
    workflow = read_workflow(documents[0], options)
    work = _work(printable(origin), (origin,), workflow.stages, options, notices + workflow.notices)
    return structs.replace(work, **workflow.limits)


def command_work(command: TypedCommand, options: JobOptions) -> Work:
    """One job. It has no placeholders in its command, and it runs whatever ran before."""
    words = as_command(command)
    if isinstance(words, bytes):
        program = options.program(line=(words,))
    else:
        program = options.program(argv=tuple((word,) for word in words))
    stage = Stage(options.template(program), dependencies=options.dependencies)
    return _work(_shown(words), None, [stage], options)


def array_work(array: object, command: TypedCommand, options: JobOptions) -> Work:
    words = as_command(command)
    try:
        indices = parse_indices(array)
    except InputError as error:
        raise OptionError("array", error) from None
    source = f"--array {printable(as_bytes(array), 80)} -- {_shown(words)}"
    return _work(source, ("array", indices, words), [array_stage(words, options, indices)], options)


def each_work(source: InputFile, command: TypedCommand, options: JobOptions) -> Work:
    words, name, origin = as_command(command), source_name(source), _origin(source, options)
    text = without_invisible_margins(read_text(source))
    lines = [line.strip() for line in text.split(b"\n")]
    if comment := re.search(rb"(?m)^[ \t]*#[^\s#]", text):
        fix = "put a space after the # to skip it, or a backslash before the # to run it"
        line = text.count(b"\n", 0, comment.start()) + 1
        raise error_at(name, line, f"this line could be a comment or data; {fix}")
    items = [line[line.startswith(b"\\#") :] for line in lines if line and not line.startswith(b"#")]
    if not items:
        raise InputError(f"{name} has only comments and blank lines")
    if foreign := re.search(r"(?<!\$)\{(?:\.|/|//|/\.|#|%)\}", _shown(words)):
        raise InputError(
            f"{foreign[0]} is GNU parallel's; here there are {{}}, {{name}}, {{stem}} and {{index}}"
        )
    stages = item_stages(words, options, items, name)
    shown = f"--each {printable(origin)} -- {_shown(words)}"
    return _work(shown, ("each", origin, words), stages, options, invisible_notices(text, name))


def table_work(source: InputFile, command: TypedCommand, options: JobOptions) -> Work:
    from pilotage.inputs.formats.tables import read_table

    words, origin = as_command(command), _origin(source, options)
    table = read_table(source, _names_used(words, options))
    refuse_unusable_variables(table.columns, _shown(words))
    stages = row_stages(words, options, table.columns, table.rows, table.name, table.lines)
    shown = f"--table {printable(origin)} -- {_shown(words)}"
    return _work(shown, ("table", origin, words), stages, options, table.notices)


def param_work(params: Sequence[str], command: TypedCommand, options: JobOptions) -> Work:
    words, typed = as_command(command), [as_bytes(param) for param in params]
    try:
        columns, rows = grid(typed)
    except InputError as error:
        raise OptionError("param", error) from None
    refuse_unusable_variables(columns, _shown(words))
    stages = row_stages(words, options, columns, rows, "--param")
    shown = "".join(f"--param {printable(param, 80)} " for param in typed) + f"-- {_shown(words)}"
    return _work(shown, ("param", typed, words), stages, options)


def _work(
    source: str,
    origin: tuple[object, ...] | None,
    stages: Sequence[Stage],
    options: JobOptions,
    notices: tuple[str, ...] = (),
) -> Work:
    if origin and any(isinstance(part, bytes) and _STREAM.fullmatch(part) for part in origin):
        # The next list that comes down a pipe is no new version of this one, and must not replace it.
        origin = (*origin, [stage.rows for stage in stages])
    return checked_work(source, origin and (origin,), stages, options, notices)


def checked_work(
    source: str,
    known_by: tuple[object, ...] | None,
    stages: Sequence[Stage],
    options: JobOptions,
    notices: tuple[str, ...] = (),
) -> Work:
    """The last step for every format. Work with the same `known_by` resumes it; with None, no work does."""
    refuse_too_many(sum(map(len, stages)))
    key = known_by and blake2b(ascii((*known_by, options.identity)).encode(), digest_size=16).hexdigest()
    stages = as_gangs(stages, options.mpi)
    refuse_shared_files(stages)
    return Work(source, stages, key or None, options.max_running, options.max_failures, notices)


def _origin(source: InputFile, options: JobOptions) -> bytes:
    return b"-" if source == STDIN else absolute(as_bytes(source), options.folder)


def as_command(command: object) -> UserCommand:
    words = tuple(map(as_bytes, as_items(command)))
    if not words or not words[0].strip():
        raise InputError("the command is empty")
    return words[0] if isinstance(command, str | bytes) else words


def _shown(command: UserCommand) -> str:
    return printable(command if isinstance(command, bytes) else shlex.join(map(os.fsdecode, command)), 1000)


def _names_used(command: UserCommand, options: JobOptions) -> frozenset[str]:
    """Whatever looks like {name} in the command and the options; failing that, like $name."""
    texts = [command] if isinstance(command, bytes) else list(command)
    texts += [options.name or b"", options.cwd, options.stdout or b"", options.stderr or b""]
    texts += [*options.input, *options.output, *(text for _, text in (*options.env, *options.per_row))]
    text = decode(b"\n".join(texts))
    names = frozenset(map(canonical, re.findall(r"(?<!\$)\{([^{}$,]+)\}", text)))
    if names.issubset(BUILT_IN):
        return names.union(map(canonical, re.findall(r"\$\{?([^\W\d]\w*)", text)))
    return names
