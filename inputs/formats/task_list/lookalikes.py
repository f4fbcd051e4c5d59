"""Files that look like task lists, but would do the wrong thing if each line were a job."""

import re

from pilotage.core.errors import InputError
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.text.reading import error_at

MAX_JDL_BYTES = 16 * 2**20
_SCHEDULER_DIRECTIVE = re.compile(rb"\n(#(?:PBS|BSUB|HQ|\$))[ \t]+-")
# These describe a launcher's fixed set of processes, which a pilot does not have.
_UNSET_VARIABLES = re.compile(
    rb"\$\{?(LAUNCHER_(?:TSK_ID|NPROCS|NHOSTS|PPN)|DISBATCH_ENGINE_RANK|SWARM_PROC_ID)\b(?!:?-)"
)
_OTHER_LANGUAGE = re.compile(rb"#!.*\b(python|perl|Rscript|ruby|julia|node|t?csh)[0-9.]*(?![^\s])")


def is_batch_script(text: bytes) -> bool:
    return text.startswith(b"#SBATCH") or b"\n#SBATCH" in text


def is_jdl(text: bytes) -> bool:
    """It begins with an attribute, and has an Executable that is not a variable for a bash command."""
    if len(text) > MAX_JDL_BYTES or b"Executable" not in text:
        return False
    start = rb"(?s)(?>\s+|\[|(?:#|//)[^\n]*|/\*.*?\*/)*+[A-Za-z_][\w.-]*\s*="
    whole_value = rb'(?:"[^"\n]*"|[^\s;"]+)[ \t]*(?:;?[ \t]*(?:$|\])|;\s*[A-Z][a-z][\w.]* ?=)'
    attribute = rb"(?m)(?:^|[;\[])[ \t]*Executable(?:\s+=|=\s|=%s)" % whole_value
    return bool(re.match(start, text) and re.search(attribute, text))


def refuse_lookalikes(text: bytes, name: str, options: JobOptions) -> None:
    if b"#" in text and (match := _SCHEDULER_DIRECTIVE.search(b"\n" + text)):
        problem = f"{match[1].decode()} is a directive of a batch script, and a task list does not honour it"
        raise error_at(name, text.count(b"\n", 0, match.start()) + 1, f"{problem}; use job options instead")
    if re.match(rb"(?>[ \t]*+(?:#.*|---)?\n)*+(?:jobs|apiVersion|kind):\s", text):
        raise InputError(f"{name} looks like YAML, which is read only from a file named *.yaml or *.yml")
    if match := _OTHER_LANGUAGE.match(text):
        problem = f"this is a {match[1].decode()} script, and a task list holds bash lines"
        raise error_at(name, 1, f"{problem}; to run it as one job, put -- before it")
    _refuse_unset_variables(text, name, options)


def _refuse_unset_variables(text: bytes, name: str, options: JobOptions) -> None:
    if not _UNSET_VARIABLES.search(text):
        return
    commands = re.sub(rb"(?m)^[ \t]*+#(?!DISBATCH (?!PERENGINE)).*", b"", text)
    for match in _UNSET_VARIABLES.finditer(commands):
        if match[1] not in dict(options.env):
            problem = f"${match[1].decode()} has no meaning here; use $PILOTAGE_INDEX or $PILOTAGE_PILOT"
            line = commands.count(b"\n", 0, match.start()) + 1
            raise error_at(name, line, f"{problem}, or set it with --env")
