"""What one `sbatch` or `srun` asks for, wherever each flag was given."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, get_origin

from msgspec import Struct, structs

from pilotage.core.model.batch_job import Export, Shape, TimeWarning
from pilotage.inputs.formats.batch_script import values as parse
from pilotage.inputs.formats.batch_script.flags import Given, Treatment
from pilotage.inputs.formats.batch_script.values import ArrayRequest
from pilotage.inputs.options.values import Reworded

# The flags of each group exclude each other. One in a stronger place replaces those in a weaker one.
_RIVALS = (("mem", "mem-per-cpu", "mem-per-gpu"), ("cpus-per-task", "cpus-per-gpu"))


def _is_set(value: str | None) -> bool:
    return True


def _as_file(value: str) -> bytes | None:
    return b"/dev/null" if value.lower() == "none" else os.fsencode(value) or None


class SlurmRequest(Struct, frozen=True, kw_only=True):
    """Each honoured flag under its own name, with its parser. None is "not given"."""

    words: tuple[bytes, ...] = ()
    """The script's path and arguments, or srun's command. A script from stdin or --wrap has none."""
    script: bytes = b""
    given: dict[str, Given] = {}
    """By flag, the use that counts."""

    nodes: Annotated[tuple[int, int] | None, parse.as_nodes] = None
    ntasks: Annotated[int | None, parse.as_positive] = None
    ntasks_per_node: Annotated[int | None, parse.as_positive] = None
    ntasks_per_gpu: Annotated[int | None, parse.as_positive] = None
    cpus_per_task: Annotated[int | None, parse.as_positive] = None
    cpus_per_gpu: Annotated[int | None, parse.as_positive] = None
    mincpus: Annotated[int | None, parse.as_number] = None
    mem: Annotated[int | None, parse.as_mebibytes] = None
    mem_per_cpu: Annotated[int | None, parse.as_mebibytes] = None
    mem_per_gpu: Annotated[int | None, parse.as_mebibytes] = None
    gpus: Annotated[int | None, parse.as_gpu_count] = None
    gpus_per_node: Annotated[int | None, parse.as_gpu_count] = None
    gpus_per_task: Annotated[int | None, parse.as_gpu_count] = None
    gres: Annotated[int | None, parse.as_gres_count] = None
    overcommit: Annotated[bool, _is_set] = False
    exclusive: Annotated[bool, lambda value: value in (None, "exclusive")] = False
    distribution: Annotated[str | None, str] = None

    job_name: Annotated[bytes | None, os.fsencode] = None
    chdir: Annotated[bytes | None, os.fsencode] = None
    input: Annotated[bytes | None, _as_file] = None
    output: Annotated[bytes | None, _as_file] = None
    error: Annotated[bytes | None, _as_file] = None
    open_mode: Annotated[bool | None, parse.as_append] = None
    """True is append."""
    export: Annotated[Export | None, parse.as_export] = None

    time: Annotated[float | None, parse.as_seconds] = None
    time_min: Annotated[float | None, parse.as_seconds] = None
    signal: Annotated[TimeWarning | None, parse.as_warning] = None
    begin: Annotated[None, parse.as_begin] = None
    dependency: Annotated[str | None, lambda value: value or None] = None
    nice: Annotated[int, parse.as_nice] = 0

    help: Annotated[bool, _is_set] = False
    version: Annotated[bool, _is_set] = False
    quiet: Annotated[bool, _is_set] = False
    verbose: Annotated[bool, _is_set] = False
    test_only: Annotated[bool, _is_set] = False
    wait: Annotated[int, lambda value: 1 if value is None else parse.as_number(value)] = 0
    """A switch for sbatch. For srun, the seconds that the other tasks may outlast the first."""

    # Only sbatch has these.
    array: Annotated[ArrayRequest | None, parse.as_array] = None
    hold: Annotated[bool, _is_set] = False
    requeue: Annotated[bool, _is_set] = False
    no_requeue: Annotated[bool, _is_set] = False
    ignore_pbs: Annotated[bool, _is_set] = False
    parsable: Annotated[bool, _is_set] = False
    wrap: Annotated[bytes | None, os.fsencode] = None

    # Only srun has these.
    exact: Annotated[bool, _is_set] = False
    overlap: Annotated[bool, _is_set] = False
    jobid: Annotated[int | None, lambda value: parse.as_number(value, most=2**32)] = None
    kill_on_bad_exit: Annotated[bool | None, parse.as_switch] = None
    label: Annotated[bool, _is_set] = False
    unbuffered: Annotated[bool, _is_set] = False
    mpi: Annotated[str | None, str] = None
    multi_prog: Annotated[bool, _is_set] = False
    nodelist: Annotated[str | None, str] = None
    relative: Annotated[int | None, parse.as_number] = None

    @property
    def shape(self) -> Shape:
        nodes, max_nodes = self.nodes or (None, None)
        return Shape(
            nodes=nodes,
            max_nodes=max_nodes,
            tasks=self.ntasks,
            tasks_per_node=self.ntasks_per_node,
            tasks_per_gpu=self.ntasks_per_gpu,
            cpus_per_task=self.cpus_per_task,
            cpus_per_gpu=self.cpus_per_gpu,
            min_cpus=self.mincpus,
            mem=self.mem,
            mem_per_cpu=self.mem_per_cpu,
            mem_per_gpu=self.mem_per_gpu,
            gpus=self.gpus,
            gpus_per_node=self.gres if self.gpus_per_node is None else self.gpus_per_node,
            gpus_per_task=self.gpus_per_task,
            overcommit=self.overcommit,
        )

    def treated_as(self, *treatments: Treatment) -> list[Given]:
        return [each for each in self.given.values() if each.flag.treatment in treatments]


_PARSERS: dict[str, Callable[[str | None], object]] = {
    field.name: field.type.__metadata__[0]
    for field in structs.fields(SlurmRequest)
    if get_origin(field.type) is Annotated
}


def request_from(*layers: Iterable[Given], words: Sequence[bytes] = (), script: bytes = b"") -> SlurmRequest:
    """Each layer wins over those before it, and within one the last use of a flag does."""
    given: dict[str, Given] = {}
    values: dict[str, Any] = {}
    for layer in layers:
        weaker = dict(given)
        for each in layer:
            name = each.flag.name
            if each.flag.treatment is Treatment.REFUSED:
                raise each.error("it is not honoured, and leaving it out could change the result")
            if each.flag.treatment is Treatment.HONOURED:
                with Reworded(each.error):
                    values[name] = _PARSERS[_field(name)](each.value)
            for rival in _rivals(name) & given.keys():
                if rival not in weaker and "requeue" not in name:
                    raise each.error(f"it cannot be combined with --{rival}")
                del given[rival]
            given[name] = each
    fields = {_field(name): value for name, value in values.items() if name in given}
    return SlurmRequest(words=tuple(words), script=script, given=given, **fields)


def _rivals(name: str) -> set[str]:
    groups = (*_RIVALS, ("requeue", "no-requeue"))
    return {rival for group in groups if name in group for rival in group} - {name}


def _field(flag: str) -> str:
    return flag.replace("-", "_")
