"""A JDL job's private folder: the files that go in, and those that come back.

The work is done by bash, as the job's setup, because a job's image may have no Python.
"""

import os
import re

from pilotage.core.text import printable
from pilotage.inputs.formats.jdl.parameters import JobAttributes
from pilotage.inputs.options.values import absolute
from pilotage.inputs.text.reading import decode, encode

GRID_STORAGE = re.compile(r"\s*(LFN|SB):", re.IGNORECASE)

# The variables are set by `sandbox_variables`. A list has an item on each line.
SCRIPT = rb"""
jdl_say() { printf 'pilotage: %s\n' "$1" >&2; }

jdl_bring_in() {
    local IFS=$'\n' path program
    local -
    set -f
    mkdir "$jdl_folder" || return
    for path in $JDL_INPUTS; do
        cp -RL -- "$path" "$jdl_folder/" || { jdl_say "cannot copy $path of InputSandbox"; return 1; }
    done
    cd "$jdl_folder" || return
    for path in $JDL_INPUTS; do
        case $path in *.tar | *.tgz | *.tbz2 | *.txz | *.tar.gz | *.tar.bz2 | *.tar.xz | *.tar.zst)
            [[ -d $path ]] || tar -xof "./${path##*/}" || { jdl_say "cannot unpack $path"; return 1; }
        esac
    done
    for path in "$JDL_STDOUT" "$JDL_STDERR"; do
        [[ $path != */* ]] || mkdir -p -- "${path%/*}" || return
    done
    eval "program=$JDL_EXECUTABLE"
    if [[ $program != */* ]]; then
        type -P -- "$program" >/dev/null && return
        [[ ! -f $program ]] || hash -p "$PWD/$program" -- "$program"
    fi
    [[ ! -f $program || -x $program ]] || chmod u+x -- "$program"
}

jdl_copy_out() {
    local IFS= pattern path draft=$1 status=0 matches
    while read -r pattern; do
        matches=("$pattern")
        [[ -e $pattern ]] || matches=($pattern)
        for path in "${matches[@]}"; do
            [[ $path == */* ]] && mkdir -p -- "$draft/${path%/*}"
            if [[ ! -e $path ]]; then
                jdl_say "nothing matches $pattern of OutputSandbox"
            elif [[ -d $path && ! -e $path.tar ]]; then
                tar -cf "$draft/$path.tar" -- "$path" || status=1
            elif [[ ! -e $draft/$path ]]; then
                cp -RL -- "$path" "$draft/$path" || status=1
            fi
        done
    done <<<"$JDL_OUTPUTS"
    return $status
}

# What another attempt or another state folder left under this ID is moved aside, never replaced.
jdl_return_outputs() {
    local draft=$jdl_results/.$JOBID-$$-$RANDOM place=$jdl_results/$JOBID number=1 status=0
    # In a trap, a bare `return` would give the job's own status.
    mkdir -p -- "$jdl_results" && mkdir -- "$draft" || return 1
    jdl_copy_out "$draft" || status=1
    if [[ -e $place ]]; then
        mkdir -p -- "$jdl_results/earlier" || return 1
        while [[ -e $jdl_results/earlier/$JOBID-$number ]]; do number=$((number + 1)); done
        mv -T -- "$place" "$jdl_results/earlier/$JOBID-$number"
    fi
    mv -T -- "$draft" "$place" && return $status
}

jdl_finish() {
    local status=$?
    set +efu
    shopt -u nullglob failglob
    exec >&"$jdl_stdout" 2>&"$jdl_stderr"
    cd "$jdl_folder" || exit $((status ? status : 1))
    [[ ! -s $JDL_STDOUT ]] || cat -- "$JDL_STDOUT"
    [[ ! -s $JDL_STDERR || $JDL_STDERR -ef $JDL_STDOUT ]] || cat -- "$JDL_STDERR" >&2
    if [[ $JDL_OUTPUTS ]] && ! jdl_return_outputs; then
        jdl_say "cannot return all of OutputSandbox to $jdl_results"
        ((status)) || status=1
    fi
    exit $status
}

jdl_folder=$PILOTAGE_SCRATCH/job jdl_results=$PWD/$JDL_RESULTS
export -n JDL_EXECUTABLE JDL_INPUTS JDL_OUTPUTS JDL_RESULTS JDL_STDOUT JDL_STDERR
export JOBID=$PILOTAGE_JOB_ID DIRACSITE=${DIRACSITE:-Pilotage} DIRAC_JOB_PROCESSORS=${PILOTAGE_CPUS%.*}
((DIRAC_JOB_PROCESSORS > 0)) || DIRAC_JOB_PROCESSORS=1
jdl_bring_in && : >"$JDL_STDOUT" && : >"$JDL_STDERR" || exit
exec {jdl_stdout}>&1 {jdl_stderr}>&2 >>"$JDL_STDOUT" 2>>"$JDL_STDERR"
trap jdl_finish EXIT
trap exit TERM  # Bash then waits for the program, which may be saving its work.
"""


def sandbox_variables(job: JobAttributes, folders: tuple[bytes, ...]) -> dict[str, str]:
    """Relative inputs are sought in each of `folders`."""
    outputs = [_inside(job, "OutputSandbox", item) for item in _local_items(job, "OutputSandbox")]
    return {
        "JDL_INPUTS": "\n".join(_inputs(job, folders)),
        "JDL_OUTPUTS": "\n".join(outputs),
        "JDL_STDOUT": _stream(job, "StdOutput", "std.out"),
        "JDL_STDERR": _stream(job, "StdError", "std.err"),
    }


def _local_items(job: JobAttributes, name: str) -> list[str]:
    items = job.items(name)
    for item in items:
        if GRID_STORAGE.match(item):
            problem = f"'{shown(item)}' is in grid storage, which is out of reach here; name a local file"
            raise job.attributes[name].error(problem)
    return items


def _inputs(job: JobAttributes, folders: tuple[bytes, ...]) -> list[str]:
    by_name: dict[bytes, bytes] = {}
    for item in _local_items(job, "InputSandbox"):
        attribute = job.attributes["InputSandbox"]
        places = dict.fromkeys(absolute(encode(item), folder) for folder in folders if "\0" not in item)
        if (path := next(filter(os.path.exists, places), None)) is None:
            where = f" (looked for {' and '.join(map(printable, places))})" if places else ""
            raise attribute.error(f"'{shown(item)}' does not exist{where}")
        if b"\n" in path or path == b"/":
            raise attribute.error(f"'{printable(path)}' cannot be copied into the job's folder")
        if (other := by_name.setdefault(os.path.basename(path), path)) != path:
            raise attribute.error(f"{printable(other)} and {printable(path)} would get the same name")
    return list(map(decode, by_name.values()))


def _stream(job: JobAttributes, name: str, default: str) -> str:
    path = job.text(name).strip() or default
    return path if path == "/dev/null" else _inside(job, name, path)


def _inside(job: JobAttributes, name: str, path: str) -> str:
    # normpath would stop at the mark of %j.
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or not parts:
        raise job.attributes[name].error(f"'{shown(path)}' is not a name inside the job's folder")
    return "./" * parts[0].startswith("-") + "/".join(parts)


def shown(text: str) -> str:
    return printable(text.replace("\0", "%j"), 200)
