"""What one job's attributes mean here."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from msgspec import structs

from pilotage.core.model.resources import WHOLE, describe_amount
from pilotage.core.model.spec import Needs
from pilotage.inputs.formats.jdl.parameters import JOB_ID_MARK, JobAttributes
from pilotage.inputs.formats.jdl.sandbox import GRID_STORAGE, sandbox_variables, shown
from pilotage.inputs.options import values
from pilotage.inputs.options.job_options import JobOptions

ATTRIBUTES = (
    *("Executable", "Arguments", "JobName", "ExecutionEnvironment", "StdOutput", "StdError"),
    *("InputSandbox", "OutputSandbox", "InputData", "OutputData", "Priority", "Tags", "Tag"),
    *("NumberOfProcessors", "MinNumberOfProcessors", "MaxNumberOfProcessors", "WholeNode"),
)
_T = TypeVar("_T")
_GRID_DATA = {"InputData": "InputSandbox", "OutputData": "OutputSandbox"}
_SIZE_TAG = re.compile(r"[0-9]+Processors|MultiProcessor|WholeNode")
_SHELL_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})", re.ASCII)


class JdlJob(NamedTuple):
    """One job of a JDL file, as a bash line with its variables and needs."""

    line: str
    name: str
    env: dict[str, str]
    needs: Needs


class JobReader:
    """Turns one job's attributes after another into a `JdlJob`."""

    def __init__(self, options: JobOptions, folders: tuple[bytes, ...], results: str) -> None:
        self._options, self._folders, self._results = options, folders, results
        self._needs = options.needs
        self.remarks: dict[str, None] = {}
        """What was asked for, and is not done as DIRAC would do it."""

    def read(self, job: JobAttributes) -> JdlJob:
        _refuse_grid_data(job)
        program = _program_word(job)
        line = f"{program} {job.text('Arguments')}".strip()
        # These would take away the trap that returns the outputs.
        if re.search(r"\b(?:exec|trap)\b", line):
            line = f"( {line}\n)"
        env = _environment(job) | sandbox_variables(job, self._folders)
        env |= {"JDL_EXECUTABLE": program, "JDL_RESULTS": self._results}
        return JdlJob(line, job.text("JobName").strip(), env, self._needs_of(job))

    def _needs_of(self, job: JobAttributes) -> Needs:
        needs, tags = self._needs, set(self._needs.tags)
        for name in ("Tags", "Tag"):
            for tag in job.items(name):
                if _SIZE_TAG.fullmatch(tag):
                    self.remarks[f"the tag {tag} (write NumberOfProcessors)"] = None
                else:
                    tags.add(_checked(job, name, values.as_label, tag))
        priority = _number(job, "Priority", 0, 10)
        return structs.replace(
            needs,
            resources=structs.replace(needs.resources, cpus=self._cpus(job)),
            tags=tuple(sorted(tags)),
            priority=needs.priority if priority is None else priority - 1,  # DIRAC's default is 1, ours 0.
        )

    def _cpus(self, job: JobAttributes) -> int:
        exact, least, most = (
            _number(job, f"{word}NumberOfProcessors", 0, 10**6) for word in ("", "Min", "Max")
        )
        if least and most and most < least and not exact:
            raise job.attributes["MaxNumberOfProcessors"].error("it is less than MinNumberOfProcessors")
        cpus = (exact or least or 0) * WHOLE or self._options.cpus
        word = job.text("WholeNode").strip()
        if word.lower() not in ("", "n") and (
            word.lower() == "y" or _checked(job, "WholeNode", values.as_flag, word)
        ):
            node = self._options.pilot_cpus or len(os.sched_getaffinity(0)) * WHOLE
            cpus = max(cpus, self._options.cpus if "cpus" in self._options.given else node)
            amount = describe_amount("cpus", cpus / WHOLE)
            self.remarks[f"WholeNode (read as {amount}; --cpus sets it)"] = None
        elif most and not exact and most * WHOLE > cpus:
            self.remarks["MaxNumberOfProcessors (a job gets its minimum)"] = None
        return cpus


def _checked(job: JobAttributes, name: str, parser: Callable[[str], _T], text: str) -> _T:
    with values.Reworded(job.attributes[name].error):
        return parser(text.replace(JOB_ID_MARK, "%j"))


def _number(job: JobAttributes, name: str, least: int, most: int) -> int | None:
    if not (text := job.text(name).strip()):
        return None
    return _checked(job, name, lambda word: values.as_integer(word, least, most), text)


def _refuse_grid_data(job: JobAttributes) -> None:
    for name, local in _GRID_DATA.items():
        if items := job.items(name):
            problem = f"'{shown(items[0])}' needs grid storage, which is out of reach here; use {local}"
            raise job.attributes[name].error(problem)


def _program_word(job: JobAttributes) -> str:
    """One word of bash, in which only $NAME is expanded."""
    if not (program := job.text("Executable").strip()):
        raise job.attributes["Executable"].error("it is empty")
    if GRID_STORAGE.match(program):
        raise job.attributes["Executable"].error(f"'{shown(program)}' is in grid storage; name a local file")
    if re.fullmatch(r"[\w./+\0-]+", program):
        return program
    pieces = _SHELL_VARIABLE.split(program)
    pieces[::2] = [re.sub(r'[\\"$`]', r"\\\g<0>", literal) for literal in pieces[::2]]
    return f'"{"".join(pieces)}"'


def _environment(job: JobAttributes) -> dict[str, str]:
    variables = {}
    for item in job.items("ExecutionEnvironment", r"[,;](?=\s*\w+=)"):
        name, equals, value = item.lstrip().partition("=")
        if not equals or not re.fullmatch(r"[^\s\0]+", name) or "%00" in value:
            raise job.attributes["ExecutionEnvironment"].error(f"'{shown(item)}' is not NAME=value")
        variables[name] = unquote(value, errors="surrogateescape")
    return variables
