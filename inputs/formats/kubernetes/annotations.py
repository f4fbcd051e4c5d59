"""The annotations by which interLink's Slurm plugin is told what a pod needs, as job options."""

import os
import re
from collections.abc import Callable, Iterator

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.resources import WHOLE
from pilotage.core.text import printable
from pilotage.inputs.formats.kubernetes.fields import Field
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.slurm_values import as_gpus, as_gres, as_time, split_flags
from pilotage.inputs.options.values import Reworded, as_size

_INTERLINK = re.compile(r"(?:(?:slurm-)?job\.(?:vk|knoc)\.io|interlink\.eu)/(.*)")
_SLURM_FLAGS: dict[str, tuple[str, Callable[[str], str]]] = {
    **dict.fromkeys(("-c", "--cpus-per-task"), ("cpus", str)),
    **dict.fromkeys(("-G", "--gpus", "--gpus-per-node", "--gpus-per-task"), ("gpus", as_gpus)),
    **dict.fromkeys(("-t", "--time"), ("time", as_time)),
    "--gres": ("gpus", as_gres),
    "--mem": ("mem", str),
}
_ONLY_ONE = ("-N", "--nodes", "-n", "--ntasks", "--ntasks-per-node")
# These place or label an allocation, and a pod runs in one that its pilot already has.
_ALLOCATION_FLAGS = (
    *("-p", "--partition", "-A", "--account", "-q", "--qos", "-C", "--constraint", "--reservation", "-w"),
    *("--nodelist", "-x", "--exclude", "-J", "--job-name", "--mail-type", "--mail-user", "--comment"),
)
# Every pod runs so already, or does once it asks for a GPU.
_USUAL_RUNTIME_FLAGS = (
    *("--nv", "--rocm", "--no-home", "--no-eval", "--writable-tmpfs", "--cleanenv", "-e", "--containall"),
    *("-C", "--contain", "-c", "--compat"),
)


def with_annotations(options: JobOptions, metadata: Field) -> JobOptions:
    """The annotations win over the options. Those of other tools are only labels, and are ignored."""
    for name, field in metadata["annotations"].entries().items():
        if (match := _INTERLINK.fullmatch(name)) and field.text().strip():
            with Reworded(field.error):
                options = _honour(match[1], field, options)
    return options


def _honour(name: str, field: Field, options: JobOptions) -> JobOptions:
    if name == "flags":
        return _with_slurm_flags(field, options)
    if name == "pre-exec":
        return options.updated({"setup": [*filter(None, [options.setup]), field.word()]})
    if name in ("singularity-mounts", "singularity-options"):
        return options.updated({"bind": list(_binds(field))})
    raise InputError(
        "cannot be honoured: only flags, pre-exec, singularity-mounts and singularity-options are"
    )


def _with_slurm_flags(field: Field, options: JobOptions) -> JobOptions:
    mem_per_cpu = 0
    for flag, value in split_flags(os.fsdecode(field.word()), ("--exclusive",)):
        if flag in _SLURM_FLAGS:
            key, convert = _SLURM_FLAGS[flag]
            options = options.updated({key: convert(value)})
        elif flag == "--mem-per-cpu":
            mem_per_cpu = as_size(value)
        elif flag in _ALLOCATION_FLAGS or flag == "--exclusive":
            field.leave_out(f"Slurm's {flag}")
        elif not (flag in _ONLY_ONE and value == "1"):
            raise InputError(f"{printable(f'{flag} {value}'.strip(), 80)} cannot be honoured")
    mem = mem_per_cpu * options.cpus // WHOLE
    return structs.replace(options, mem=mem, max_mem=0) if mem else options


def _binds(field: Field) -> Iterator[str]:
    for flag, value in split_flags(os.fsdecode(field.word()), _USUAL_RUNTIME_FLAGS):
        if flag in ("--bind", "-B") and not re.search("[$`]", value):
            yield value
        elif flag in ("--bind", "-B"):
            raise InputError(f"no shell reads '{printable(value, 80)}' here, so write the path out")
        elif flag not in _USUAL_RUNTIME_FLAGS:
            raise InputError(f"{printable(flag, 80)} cannot be honoured")
