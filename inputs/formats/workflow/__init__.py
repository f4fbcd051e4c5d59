"""Workflow files: named jobs, arrays and gangs, and what each waits for."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.spec import (
    INDEX,
    MAX_GANG_MEMBERS,
    Array,
    Dependencies,
    Indices,
    Program,
    Role,
    Stage,
    Template,
    count_jobs,
)
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.inputs.formats.task_list.background import run_to_its_end
from pilotage.inputs.formats.workflow.folding import refuse_folded_commands
from pilotage.inputs.formats.workflow.ordering import CycleError, dependency_order
from pilotage.inputs.options import values as parse
from pilotage.inputs.options.job_options import OPTION_KEYS, JobOptions
from pilotage.inputs.sweeps import UserCommand, command_program, parse_indices
from pilotage.inputs.text.invisible import pasted_character
from pilotage.inputs.text.yaml_text import YamlNode

_T = TypeVar("_T")
_Entries = Mapping[str, YamlNode]

_BATCH_KEYS = ("max_running", "max_failures")
_ORDER_KEYS = ("after", "after_each", "after_any")
_OPTION_KEYS = dict.fromkeys(key for key in OPTION_KEYS if key != "after")
_JOB_KEYS = dict.fromkeys(("run", "gang", "array", *_ORDER_KEYS, *_OPTION_KEYS))
_ROLE_OPTIONS = ("env", "cwd", "setup", "pipefail", "stdout", "stderr", "image", "bind")
_ROLE_OPTIONS_AND_NEEDS = (*_ROLE_OPTIONS, "cpus", "mem", "gpus", "resource")
_ROLE_FIELDS: dict[str, Callable[[object], object]] = {
    "replicas": lambda value: parse.as_integer(value, least=1, most=MAX_GANG_MEMBERS),
    "ready_timeout": parse.as_timeout,
    "leader": parse.as_flag,
    "per_pilot": parse.as_count,
}
_ROLE_KEYS = ("run", "after", "ready", *_ROLE_FIELDS, *_ROLE_OPTIONS_AND_NEEDS)


class Workflow(NamedTuple):
    """What a workflow file describes."""

    stages: list[Stage]
    limits: dict[str, int]
    """The file's `max_running` and `max_failures`."""
    notices: tuple[str, ...]


def read_workflow(document: YamlNode, options: JobOptions) -> Workflow:
    """`options` are the defaults of the file's jobs."""
    holders = [key for key in document.mapping("a workflow") if key.startswith(("x-", "."))]  # For anchors.
    top = document.mapping("a workflow", ["jobs", "defaults", *_BATCH_KEYS, *holders])
    defaults = top["defaults"].mapping("defaults", _OPTION_KEYS) if "defaults" in top else {}
    options = _with_options(options, defaults, _OPTION_KEYS, "defaults")
    jobs = top["jobs"].mapping("jobs") if "jobs" in top else {}
    if not jobs:
        raise top.get("jobs", document).error("the workflow has no jobs: list them under `jobs:`")
    _refuse_stray_keys(jobs, "job", _JOB_KEYS)
    entries = [_entries(node, _title("job", name), _JOB_KEYS) for name, node in jobs.items()]
    stages = [_stage(name, jobs[name], job, options) for name, job in zip(jobs, entries, strict=True)]
    limits, notices = _batch_limits(top, [defaults, *entries])
    return Workflow(_linked(stages, jobs, entries, options), limits, notices)


def _title(kind: str, name: str) -> str:
    return f"{kind} '{printable(name, 80)}'"


def _refuse_stray_keys(nodes: _Entries, kind: str, keys: Collection[str]) -> None:
    """With too little indentation, `cpus: 4` would be a job that runs `4`."""
    for name, node in nodes.items():
        if name.replace("-", "_") in keys and not isinstance(node.value, dict):
            problem = f"`{name}` is a key of a {kind}, so indent it under one"
            raise node.error(f"{problem}; for a {kind} of that name, write `{name}: {{run: ...}}`")


def _entries(node: YamlNode, title: str, keys: Collection[str]) -> _Entries:
    """With keys spelt with _, and none that is null. A command by itself stands for `run`."""
    if isinstance(node.value, str) and (key := node.value.partition(":"))[1] and key[0] in keys:
        raise node.error(f"{title}: a plain space must follow `{key[0]}:`")
    if not isinstance(node.value, dict):
        return {} if node.is_null else {"run": node}
    entries = {key.replace("-", "_"): value for key, value in node.value.items()}
    if len(entries) < len(node.value):
        raise node.error(f"{title} has a key twice, spelt with - and with _")
    for name in entries:
        if name not in keys and name in _JOB_KEYS:
            raise entries[name].error(f"{title}: `{name}` is for the whole gang, so put it beside `gang:`")
    structs.replace(node, value=entries).mapping(title, keys)
    return {
        key: value
        for key, value in entries.items()
        if not value.is_null or (key, value.value) == ("cwd", "~")
    }


def _value(node: YamlNode, parser: Callable[[object], _T], title: str, key: str) -> _T:
    if key in ("run", "ready"):
        refuse_folded_commands(node, title, key)
    try:
        return parser(_plain(node))
    except InputError as error:
        problem = error.problem if isinstance(error, parse.OptionError) else error
        raise node.error(f"{title}: {key}: {problem}") from None


def _plain(node: YamlNode) -> object:
    """As strings, lists and dicts. YAML takes `{index}` with no quotes for a mapping, but here it is text."""
    if isinstance(node.value, list):
        return [_plain(item) for item in node.value]
    if isinstance(node.value, str):
        return node.value
    entries = {key: _plain(value) for key, value in node.value.items()}
    return next((f"{{{name}}}" for name in ("index", "id", "attempt") if entries == {name: ""}), entries)


def _with_options(options: JobOptions, entries: _Entries, keys: Collection[str], title: str) -> JobOptions:
    if "setup" in entries:
        refuse_folded_commands(entries["setup"], title, "setup")
    if "env" in entries:
        _refuse_split_values(entries["env"], title)
        _refuse_self_reference(entries["env"], title)
    try:
        return options.updated({key: _plain(node) for key, node in entries.items() if key in keys})
    except parse.OptionError as error:
        raise entries[error.key].error(f"{title}: {error}") from None


def _refuse_split_values(env: YamlNode, title: str) -> None:
    """To YAML, `{DEVICES: 0,1}` is `DEVICES: 0` and a variable named `1`."""
    for (name, before), (other, after) in pairwise(env.value.items() if isinstance(env.value, dict) else ()):
        if (after.value, after.quoted, after.line) == ("", False, before.line) and not other.isupper():
            problem = f"a comma ends the value of {printable(name, 80)}"
            raise after.error(
                f"{title}: env: {problem}; put quotes around a value with a comma, or an empty one"
            )


def _refuse_self_reference(env: YamlNode, title: str) -> None:
    """No shell reads these values, so `PATH: bin:$PATH` would lose the PATH."""
    for name, node in env.value.items() if isinstance(env.value, dict) else ():
        if isinstance(node.value, str) and re.search(rf"\$\{{?{re.escape(name)}\b", node.value):
            shown = printable(name, 80)
            raise node.error(
                f"{title}: env: a value is text, so ${shown} stays; write `setup: export {shown}=...`"
            )


def _as_command(value: object) -> UserCommand:
    if isinstance(value, dict):
        raise InputError("it must be a bash line or a list of words; quote a line that begins with {")
    if not isinstance(value, list):
        return parse.as_filled_bytes(value).strip(b"\n")
    if not value or not value[0]:
        raise InputError("the command is empty")
    return tuple(map(parse.as_bytes, value))


def _as_line(value: object) -> bytes:
    command = _as_command(value)
    return (
        command if isinstance(command, bytes) else parse.as_bytes(shlex.join(map(str, parse.as_items(value))))
    )


def _as_indices(value: object) -> Indices:
    return parse_indices(",".join(parse.as_words(value)))


def _stage(name: str, node: YamlNode, job: _Entries, defaults: JobOptions) -> Stage:
    title = _title("job", name)
    if ("run" in job) == ("gang" in job):
        raise node.error(f"{title} needs either `run` or `gang`")
    options = _with_options(defaults, job, _OPTION_KEYS, title)
    indices = _value(job["array"], _as_indices, title, "array") if "array" in job else ()
    if "run" in job:
        program, roles = _program(job["run"], options, title, bool(indices)), ()
        template = _template(node, title, program, options, roles)
    else:
        template = _template(node, title, None, options, _roles(job["gang"], options, title, bool(indices)))
    label = _value(structs.replace(node, value=name), parse.as_filled_bytes, title, "its name")
    shown = template.name or ((label + b"[", INDEX, b"]") if indices else (label,))
    template = structs.replace(template, name=shown)
    if indices:
        template = structs.replace(template, kind="array", array=Array.of(indices))
    return Stage(template, indices, label=printable(name))


def _template(
    node: YamlNode, title: str, program: Program | None, options: JobOptions, roles: tuple[Role, ...]
) -> Template:
    try:
        program = program or Program(cwd=options.program().cwd)
        return structs.replace(options.template(program), roles=roles)
    except InputError as error:
        raise node.error(f"{title}: {error}") from None


def _program(run: YamlNode, options: JobOptions, title: str, has_index: bool) -> Program:
    command = _value(run, _as_command, title, "run")
    if isinstance(command, tuple) and re.fullmatch(rb"\S*\s[^/]*", command[0]):
        problem = f"a list is the words of one command, so '{printable(command[0], 60)}' would be a program"
        raise run.error(f"{title}: run: {problem}; for bash lines, write a string or `run: |`")
    if isinstance(command, bytes):
        if pasted := pasted_character(command):
            raise run.error(f"{title}: run: {pasted}")
        command = run_to_its_end(command)
    try:
        program = command_program(command, options)
    except InputError as error:
        raise run.error(f"{title}: {error}") from None
    if not has_index and any(INDEX in text for text in (*program.argv, program.line or ())):
        raise run.error(f"{title} uses {{index}}, but has no `array`")
    return program


def _roles(gang: YamlNode, options: JobOptions, job_title: str, has_index: bool) -> tuple[Role, ...]:
    nodes = gang.mapping(f"{job_title}: gang")
    if not nodes:
        raise gang.error(f"{job_title}: the gang has no roles")
    _refuse_stray_keys(nodes, "role", _ROLE_KEYS)
    positions = {name: position for position, name in enumerate(nodes)}
    roles, waits_for = [], []
    for name, node in nodes.items():
        title = f"{job_title}, {_title('role', name)}"
        entries = _entries(node, title, _ROLE_KEYS)
        waits_for.append(_references(entries, "after", positions, title, "role"))
        after = tuple(other for other, position in positions.items() if position in waits_for[-1])
        roles.append(structs.replace(_role(name, node, entries, options, title, has_index), after=after))
    _order(waits_for, nodes, f"{job_title}: its roles")
    if len(leaders := [role.name for role in roles if role.leader]) > 1:
        raise nodes[leaders[1]].error(f"{job_title} has two leaders, '{leaders[0]}' and '{leaders[1]}'")
    if sum(role.replicas for role in roles) > MAX_GANG_MEMBERS:
        raise gang.error(f"{job_title} has more than {MAX_GANG_MEMBERS:,} members")
    return tuple(roles)


def _role(
    name: str, node: YamlNode, entries: _Entries, defaults: JobOptions, title: str, has_index: bool
) -> Role:
    if "run" not in entries:
        raise node.error(f"{title} needs `run`")
    options = _with_options(defaults, entries, _ROLE_OPTIONS_AND_NEEDS, title)
    program = _program(entries["run"], options, title, has_index)
    parsers = _ROLE_FIELDS | {"ready": _as_line}
    fields = {
        key: _value(entries[key], parser, title, key) for key, parser in parsers.items() if key in entries
    }
    label = _value(structs.replace(node, value=name), parse.as_label, title, "its name")
    resources = _value(node, lambda _: options.resources, title, "its resources")
    return structs.replace(Role(label, program, resources), **fields)


def _references(
    entries: _Entries, key: str, positions: Mapping[str, int], title: str, kind: str
) -> list[int]:
    found = []
    for item in entries[key].items() if key in entries else ():
        text = item.text(f"{title}: each name in {key}")
        for name in [text] if text in positions else map(str.strip, text.split(",")):
            if name not in positions:
                raise item.error(f"{title}: {key}: {parse.unknown(kind, name, positions)}")
            found.append(positions[name])
    return list(dict.fromkeys(found))


def _order(waits_for: Sequence[Sequence[int]], nodes: _Entries, who: str) -> list[int]:
    try:
        return dependency_order(waits_for)
    except CycleError as error:
        names = list(nodes)
        cycle = [printable(names[position], 80) for position in [*error.cycle, error.cycle[0]]]
        shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-3:]]
        problem = f"{who} wait for each other in a cycle: {' -> '.join(shown)}"
        raise nodes[names[error.cycle[0]]].error(problem) from None


def _linked(stages: list[Stage], jobs: _Entries, entries: list[_Entries], options: JobOptions) -> list[Stage]:
    """The stages with their dependencies, each after those that it waits for."""
    positions = {name: position for position, name in enumerate(jobs)}
    links = [
        [
            _references(job, key, positions, _title("job", name), "job") if key in job else []
            for key in _ORDER_KEYS
        ]
        for name, job in zip(jobs, entries, strict=True)
    ]
    order = _order([list(chain(*link)) for link in links], jobs, "jobs")
    places = {position: place for place, position in enumerate(order)}
    linked = []
    for position in order:
        for other in links[position][1]:
            _check_lined_up(stages[position], stages[other], entries[position]["after_each"])
        after, after_each, after_any = (tuple(places[other] for other in link) for link in links[position])
        dependencies = Dependencies(after, after_each, after_any, options.after)
        linked.append(structs.replace(stages[position], dependencies=dependencies))
    return linked


def _check_lined_up(stage: Stage, other: Stage, place: YamlNode) -> None:
    problem = f"job '{stage.label}' is after_each '{other.label}', but"
    for each in (stage, other):
        if not each.indices:
            raise place.error(f"{problem} '{each.label}' is not an array; use `after`")
    if stage.indices == other.indices:
        return
    counts = count_jobs(stage.indices), count_jobs(other.indices)
    if counts[0] != counts[1]:
        sizes = f"{plural(counts[0], 'element')} against {counts[1]:,}"
        raise place.error(f"{problem} their arrays do not line up: {sizes}")
    mine, theirs = (chain.from_iterable(range(*bounds) for bounds in each.indices) for each in (stage, other))
    for index, other_index in zip(mine, theirs, strict=True):
        if index != other_index:
            raise place.error(f"{problem} their arrays do not line up: index {index} against {other_index}")


def _batch_limits(top: _Entries, jobs: list[_Entries]) -> tuple[dict[str, int], tuple[str, ...]]:
    limits, notices = {}, []
    for key in _BATCH_KEYS:
        nodes = [entries[key] for entries in (top, *jobs) if key in entries]
        if nodes:
            limits[key] = min(_value(node, parse.as_count, "the workflow", key) for node in nodes)
        if len(nodes) > (key in top) and len(jobs) > 2:
            notices.append(
                f"{nodes[-1].file}: {key}: {limits[key]} holds for all of the workflow's jobs together"
            )
    return limits, tuple(notices)
