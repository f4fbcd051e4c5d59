"""The `#SWARM` lines of a task list written for NIH's swarm, as job options."""

import os
import re
import shlex
from collections.abc import Callable, Iterator

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.slurm_values import as_gres, as_time, split_flags
from pilotage.inputs.options.values import OptionError
from pilotage.inputs.text.reading import error_at

_DIRECTIVE = re.compile(rb"^#SWARM\b(.*)", re.MULTILINE)


def _as_module_load(text: str) -> str:
    return shlex.join(["module", "load", *text.replace(",", " ").split()])


_MEANINGS: list[tuple[tuple[str, ...], str, Callable[[str], str]]] = [
    (("-g", "--gb-per-process"), "mem", "{}G".format),
    (("-t", "--threads-per-process"), "cpus", str),
    (("--time", "--time-per-command"), "time", as_time),
    (("--gres",), "gpus", as_gres),
    (("-m", "--module"), "setup", _as_module_load),
    (("--maxrunning",), "max_running", str),
    (("-J", "--job-name"), "name", str),
]
_BY_FLAG = {flag: (key, convert) for flags, key, convert in _MEANINGS for flag in flags}


def with_swarm_options(text: bytes, name: str, options: JobOptions) -> JobOptions:
    """As in swarm, the command line wins over the file."""
    given, own_setup = options.given, [options.setup] if options.setup else []
    modules: list[str] = []
    for directive in _DIRECTIVE.finditer(text):
        try:
            for flag, typed in _flags(os.fsdecode(directive[1])):
                key, convert = _BY_FLAG[flag]
                if key == "setup":
                    modules.append(convert(typed))
                    options = options.updated({key: [*modules, *own_setup]})
                elif key not in given:
                    options = options.updated({key: convert(typed)})
        except InputError as error:
            problem = f"#SWARM {flag}: {error.problem}" if isinstance(error, OptionError) else error
            raise error_at(name, text.count(b"\n", 0, directive.start()) + 1, problem) from None
    return options


def _flags(line: str) -> Iterator[tuple[str, str]]:
    for flag, value in split_flags(line, comments=True):
        if flag not in _BY_FLAG:
            honoured = ", ".join(flags[0] for flags, _, _ in _MEANINGS)
            raise InputError(f"#SWARM {printable(flag, 60)} is not honoured, so remove it; {honoured} are")
        if not value:
            raise InputError(f"#SWARM {flag} has no value")
        yield flag, value
