"""Workflow files: named jobs, arrays and gangs, and what each waits for."""

import os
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
    Work,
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
_ROLE_FIELDS: dict[str, Callable[[object], object]] = {
    "replicas": lambda value: parse.as_integer(value, least=1, most=MAX_GANG_MEMBERS),
    "ready_timeout": parse.as_timeout,
    "leader": parse.as_flag,
    "per_pilot": parse.as_count,
}
_ROLE_KEYS = ("run", "after", "ready", *_ROLE_FIELDS, *_ROLE_OPTIONS, "cpus", "mem", "gpus", "resource")


class _Section(NamedTuple):
    """A job, a role or the defaults in the file, with the title that messages call it by."""

    title: str
    node: YamlNode
    entries: _Entries

    def error(self, problem: object, key: str = "") -> InputError:
        """It gives the line of `key`, or else that of the section."""
        return self.entries.get(key, self.node).error(f"{self.title}: {problem}")

    def value(self, key: str, parser: Callable[[object], _T]) -> _T:
        if key in ("run", "ready"):
            refuse_folded_commands(self.entries[key], self.title, key)
        with parse.Reworded(lambda error: self.error(f"{key}: {error}", key)):
            return parser(_plain(self.entries[key]))

    def options(self, defaults: JobOptions) -> JobOptions:
        if "setup" in self.entries:
            refuse_folded_commands(self.entries["setup"], self.title, "setup")
        if "env" in self.entries and isinstance(variables := self.entries["env"].value, dict):
            _refuse_doubtful_variables(variables, self.title)
        given = {key: _plain(node) for key, node in self.entries.items() if key in _OPTION_KEYS}
        try:
            return defaults.updated(given)
        except parse.OptionError as error:
            raise self.error(error, error.key) from None

    def references(self, key: str, positions: Mapping[str, int], kind: str) -> list[int]:
        """The positions of the jobs or roles that `key` names."""
        found = []
        for item in self.entries[key].items() if key in self.entries else ():
            text = item.text(f"{self.title}: each name in {key}")
            for name in [text] if text in positions else map(str.strip, text.split(",")):
                if name not in positions:
                    raise item.error(f"{self.title}: {key}: {parse.unknown(kind, name, positions)}")
                found.append(positions[name])
        return list(dict.fromkeys(found))


def read_workflow(document: YamlNode, options: JobOptions) -> Work:
    """`options` are the defaults of the file's jobs."""
    holders = [key for key in document.mapping("a workflow") if key.startswith(("x-", "."))]  # For anchors.
    top = document.mapping("a workflow", ["jobs", "defaults", *_BATCH_KEYS, *holders])
    defaults = top["defaults"].mapping("defaults", _OPTION_KEYS) if "defaults" in top else {}
    options = _Section("defaults", document, defaults).options(options)
    jobs = _sections(top["jobs"].mapping("jobs") if "jobs" in top else {}, "job", _JOB_KEYS)
    if not jobs:
        raise top.get("jobs", document).error("the workflow has no jobs: list them under `jobs:`")
    stages = [_stage(name, job, options) for name, job in jobs.items()]
    limits, notices = _batch_limits(top, [defaults, *(job.entries for job in jobs.values())])
    return structs.replace(Work(document.file, _linked(stages, jobs, options), notices=notices), **limits)


def _sections(nodes: _Entries, kind: str, keys: Collection[str], within: str = "") -> dict[str, _Section]:
    sections = {}
    for name, node in nodes.items():
        # With too little indentation, `cpus: 4` would be a job that runs `4`.
        if name.replace("-", "_") in keys and not isinstance(node.value, dict):
            problem = f"`{name}` is a key of a {kind}, so indent it under one"
            raise node.error(f"{problem}; for a {kind} of that name, write `{name}: {{run: ...}}`")
        title = f"{within}{kind} '{printable(name, 80)}'"
        sections[name] = _Section(title, node, _entries(node, title, keys))
    return sections


def _entries(node: YamlNode, title: str, keys: Collection[str]) -> _Entries:
    """The keys are spelt with _, and null ones are dropped. A command by itself stands for `run`."""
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


def _plain(node: YamlNode) -> object:
    """As strings, lists and dicts. YAML takes `{index}` with no quotes for a mapping, but here it is text."""
    if isinstance(node.value, list):
        return [_plain(item) for item in node.value]
    if isinstance(node.value, str):
        return node.value
    entries = {key: _plain(value) for key, value in node.value.items()}
    return next((f"{{{name}}}" for name in ("index", "id", "attempt") if entries == {name: ""}), entries)


def _refuse_doubtful_variables(env: _Entries, title: str) -> None:
    # To YAML, `{DEVICES: 0,1}` is `DEVICES: 0` and a variable named `1`.
    for (name, before), (other, after) in pairwise(env.items()):
        if (after.value, after.quoted, after.line) == ("", False, before.line) and not other.isupper():
            fix = "put quotes around a value with a comma, or an empty one"
            raise after.error(f"{title}: env: a comma ends the value of {printable(name, 80)}; {fix}")
    # No shell reads these values, so `PATH: bin:$PATH` would lose the PATH.
    for name, node in env.items():
        if isinstance(node.value, str) and re.search(rf"\$\{{?{re.escape(name)}\b", node.value):
            shown = printable(name, 80)
            raise node.error(
                f"{title}: env: a value is text, so ${shown} stays; write `setup: export {shown}=...`"
            )


def _as_command(value: object) -> UserCommand:
    if isinstance(value, dict):
        raise InputError("it must be a bash line or a list of words; quote a line that begins with {")
    if not isinstance(value, list):
        return parse.as_nonblank(value).strip(b"\n")
    if not value or not value[0]:
        raise InputError("the command is empty")
    return tuple(map(parse.as_bytes, value))


def _as_line(value: object) -> bytes:
    command = _as_command(value)
    return command if isinstance(command, bytes) else os.fsencode(shlex.join(map(os.fsdecode, command)))


def _as_indices(value: object) -> Indices:
    return parse_indices(",".join(parse.as_words(value)))


def _stage(name: str, job: _Section, defaults: JobOptions) -> Stage:
    if ("run" in job.entries) == ("gang" in job.entries):
        raise job.node.error(f"{job.title} needs either `run` or `gang`")
    options = job.options(defaults)
    indices = job.value("array", _as_indices) if "array" in job.entries else ()
    program = _program(job, options, bool(indices)) if "run" in job.entries else None
    roles = () if program else _roles(job, options, bool(indices))
    with parse.Reworded(job.error):
        template = options.template(program or Program(cwd=options.program().cwd))
    with parse.Reworded(lambda error: job.error(f"its name: {error}")):
        label = parse.as_nonblank(name)
    shown = template.name or ((label + b"[", INDEX, b"]") if indices else (label,))
    template = structs.replace(template, name=shown, roles=roles)
    if indices:
        template = structs.replace(template, kind="array", array=Array.of(indices))
    return Stage(template, indices, label=printable(name))


def _program(section: _Section, options: JobOptions, has_index: bool) -> Program:
    command = section.value("run", _as_command)
    if isinstance(command, tuple) and re.fullmatch(rb"\S*\s[^/]*", command[0]):
        problem = f"a list is the words of one command, so '{printable(command[0], 60)}' would be a program"
        raise section.error(f"run: {problem}; for bash lines, write a string or `run: |`", "run")
    if isinstance(command, bytes):
        if pasted := pasted_character(command):
            raise section.error(f"run: {pasted}", "run")
        command = run_to_its_end(command)
    with parse.Reworded(lambda error: section.error(error, "run")):
        program = command_program(command, options)
    if not has_index and any(INDEX in text for text in (*program.argv, program.line or ())):
        raise section.entries["run"].error(f"{section.title} uses {{index}}, but has no `array`")
    return program


def _roles(job: _Section, options: JobOptions, has_index: bool) -> tuple[Role, ...]:
    gang = job.entries["gang"]
    sections = _sections(gang.mapping(f"{job.title}: gang"), "role", _ROLE_KEYS, within=f"{job.title}, ")
    if not sections:
        raise job.error("the gang has no roles", "gang")
    positions = {name: position for position, name in enumerate(sections)}
    roles, waits_for = [], []
    for name, section in sections.items():
        waits_for.append(section.references("after", positions, "role"))
        after = tuple(other for other, position in positions.items() if position in waits_for[-1])
        roles.append(structs.replace(_role(name, section, options, has_index), after=after))
    _order(waits_for, sections, f"{job.title}: its roles")
    if len(leaders := [role.name for role in roles if role.leader]) > 1:
        problem = f"{job.title} has two leaders, '{leaders[0]}' and '{leaders[1]}'"
        raise sections[leaders[1]].node.error(problem)
    if sum(role.replicas for role in roles) > MAX_GANG_MEMBERS:
        raise gang.error(f"{job.title} has more than {MAX_GANG_MEMBERS:,} members")
    return tuple(roles)


def _role(name: str, role: _Section, defaults: JobOptions, has_index: bool) -> Role:
    if "run" not in role.entries:
        raise role.node.error(f"{role.title} needs `run`")
    options = role.options(defaults)
    program = _program(role, options, has_index)
    parsers = _ROLE_FIELDS | {"ready": _as_line}
    fields = {key: role.value(key, parser) for key, parser in parsers.items() if key in role.entries}
    with parse.Reworded(lambda error: role.error(f"its name: {error}")):
        label = parse.as_label(name)
    try:
        return structs.replace(Role(label, program, options.resources), **fields)
    except parse.OptionError as error:
        raise role.error(f"its resources: {error.problem}") from None


def _order(waits_for: Sequence[Sequence[int]], sections: Mapping[str, _Section], who: str) -> list[int]:
    try:
        return dependency_order(waits_for)
    except CycleError as error:
        names = list(sections)
        cycle = [printable(names[position], 80) for position in [*error.cycle, error.cycle[0]]]
        shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-3:]]
        problem = f"{who} wait for each other in a cycle: {' -> '.join(shown)}"
        raise sections[names[error.cycle[0]]].node.error(problem) from None


def _linked(stages: list[Stage], jobs: Mapping[str, _Section], options: JobOptions) -> list[Stage]:
    """The stages with their dependencies, each after those that it waits for."""
    positions, sections = {name: position for position, name in enumerate(jobs)}, list(jobs.values())
    links = [[job.references(key, positions, "job") for key in _ORDER_KEYS] for job in sections]
    order = _order([list(chain(*link)) for link in links], jobs, "jobs")
    places = {position: place for place, position in enumerate(order)}
    linked = []
    for position in order:
        for other in links[position][1]:
            _check_lined_up(stages[position], stages[other], sections[position].entries["after_each"])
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
    if len(stage) != len(other):
        sizes = f"{plural(len(stage), 'element')} against {len(other):,}"
        raise place.error(f"{problem} their arrays do not line up: {sizes}")
    mine, theirs = (chain.from_iterable(range(*bounds) for bounds in each.indices) for each in (stage, other))
    for index, other_index in zip(mine, theirs, strict=True):
        if index != other_index:
            raise place.error(f"{problem} their arrays do not line up: index {index} against {other_index}")


def _batch_limits(top: _Entries, jobs: list[_Entries]) -> tuple[dict[str, int], tuple[str, ...]]:
    limits, notices = {}, []
    for key in _BATCH_KEYS:
        given = [_Section("the workflow", each[key], each) for each in (top, *jobs) if key in each]
        if given:
            limits[key] = min(section.value(key, parse.as_count) for section in given)
        if len(given) > (key in top) and len(jobs) > 2:
            file = given[-1].node.file
            notices.append(f"{file}: {key}: {limits[key]} holds for all of the workflow's jobs together")
    return limits, tuple(notices)
