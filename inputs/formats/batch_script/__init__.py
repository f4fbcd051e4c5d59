"""Batch scripts, and all else that is written for `sbatch`, as work. Pilotage's own options win."""

import os
import re
import shlex

from msgspec import structs

from pilotage.backends import find_launcher
from pilotage.core.model.batch_job import BatchJob, Shape
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.spec import Array, Program, Stage, Template, Work
from pilotage.core.process.user import user_name
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.inputs.formats.batch_script.dependencies import dependencies_of
from pilotage.inputs.formats.batch_script.directives import late_directive
from pilotage.inputs.formats.batch_script.flags import Treatment
from pilotage.inputs.formats.batch_script.request import SlurmRequest
from pilotage.inputs.formats.batch_script.sizing import sized
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.values import OptionError

_NOT_APPLIED = (Treatment.ALLOCATION, Treatment.UNUSED)
_ALWAYS_SO = "--kill-on-invalid-dep=yes"
_GPU_TYPE = re.compile(r"(?:^|[:,])(?!gpu\b|gres\b|none$|\d+(?:,|$))\w")
# Slurm repeats these flags to the job as they were given.
_REPEATED = {
    "account": b"SLURM_JOB_ACCOUNT",
    "constraint": b"SLURM_JOB_CONSTRAINTS",
    "dependency": b"SLURM_JOB_DEPENDENCY",
    "distribution": b"SLURM_DISTRIBUTION",
    "gpus": b"SLURM_GPUS",
    "gpus-per-node": b"SLURM_GPUS_PER_NODE",
    "gpus-per-task": b"SLURM_GPUS_PER_TASK",
    "hint": b"SLURM_HINT",
    "ntasks-per-core": b"SLURM_NTASKS_PER_CORE",
    "ntasks-per-socket": b"SLURM_NTASKS_PER_SOCKET",
    "partition": b"SLURM_JOB_PARTITION",
    "qos": b"SLURM_JOB_QOS",
    "reservation": b"SLURM_JOB_RESERVATION",
    "threads-per-core": b"SLURM_THREADS_PER_CORE",
}
# Each of Pilotage's options takes the place of these flags.
_REPLACED = {
    "cpus": ("cpus-per-task", "cpus-per-gpu", "mincpus", "exclusive"),
    "mem": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-task", "gres", "ntasks-per-gpu"),
}


def batch_work(request: SlurmRequest, options: JobOptions) -> Work:
    """The work has no key for a resume, so its jobs run even if the same ones are Done."""
    request = _overridden(request, options)
    shape, notices = request.shape, _notices(request)
    if request.exclusive:
        shape = structs.replace(shape, min_cpus=(cpus := _cpus_of_a_node(options)))
        notices.append(
            f"For --exclusive a job takes {plural(cpus, 'CPU')} on a node, and only the GPUs that it asks "
            "for. --cpus N asks for less."
        )
    template = sized(_template(request, shape, options), shape)
    indices, throttle, step = request.array or ((), None, 1)
    if indices:
        template = structs.replace(
            template, kind="array", array=structs.replace(Array.of(indices), step=step)
        )
    stage = Stage(template, indices, dependencies=dependencies_of(request, options.dependencies))
    source = shlex.join(map(os.fsdecode, request.words)) or os.fsdecode(request.wrap or b"-")
    limits = options.max_running or throttle, options.max_failures
    return Work(printable(source, 1000), [stage], None, *limits, tuple(notices), held=request.hold)


def _overridden(request: SlurmRequest, options: JobOptions) -> SlurmRequest:
    """Pilotage's sizes are for each task (CPUs) and for each node (memory and GPUs)."""
    if refused := options.given & {"ranks", "ranks_per_node", "mpi", "pipefail"}:
        raise OptionError(min(refused), "it is not for a batch script, which runs just as it is written")
    resources = options.resources
    for key, amount in (("cpus", resources.cpus or 1), ("gpus", resources.gpus)):
        if amount % WHOLE:
            raise OptionError(key, "a batch script needs a whole number, and at least one CPU")
    replaced = {flag for key in options.given & _REPLACED.keys() for flag in _REPLACED[key]}
    fields = {flag.replace("-", "_"): False if flag == "exclusive" else None for flag in replaced}
    own = {
        "cpus": ("cpus_per_task", resources.cpus // WHOLE),
        "mem": ("mem", -(-resources.mem >> 20)),
        "gpus": ("gres", resources.gpus // WHOLE),
        "time": ("time", options.time),
        "min_time": ("time_min", options.min_time),
        "name": ("job_name", options.name),
        "priority": ("nice", -options.priority),
    }
    given = {flag: each for flag, each in request.given.items() if flag not in replaced}
    return structs.replace(request, given=given, **fields | dict(own[key] for key in options.given & {*own}))


def _template(request: SlurmRequest, shape: Shape, options: JobOptions) -> Template:
    default_name = b"wrap" if request.wrap is not None else b"sbatch"
    name = request.job_name or os.path.basename((*request.words, default_name)[0])
    batch_job = BatchJob(
        script=request.script,
        name=name,
        user=os.fsencode(user_name()),
        submit_dir=options.folder,
        submit_host=os.fsencode(os.uname().nodename),
        shape=shape,
        stdin=request.input,
        append=bool(request.open_mode),
        export=request.export,
        signal=request.signal,
        labels={each.flag.name: os.fsencode(each.value or "") for each in request.treated_as(*_NOT_APPLIED)},
        variables=_repeated_flags(request),
    )
    template = options.template(_program(request, options, default_name))
    time, min_time = request.time, request.time_min
    return structs.replace(
        template,
        name=template.name or (name,),
        needs=structs.replace(
            template.needs,
            time=time,
            min_time=min_time and min(min_time, options.max_time or time or min_time),
            priority=-request.nice,
        ),
        policy=structs.replace(template.policy, at_most_once=options.at_most_once or request.no_requeue),
        batch_job=batch_job,
    )


def _program(request: SlurmRequest, options: JobOptions, default_name: bytes) -> Program:
    program = options.program(argv=tuple((word,) for word in request.words or [default_name]))
    if request.chdir and "cwd" not in options.given:
        program = structs.replace(
            program, cwd=(os.path.normpath(os.path.join(options.folder, request.chdir)),)
        )
    default = b"slurm-%A_%a.out" if request.array else b"slurm-%j.out"
    return structs.replace(
        program,
        stdout=program.stdout or (request.output or default,),
        stderr=program.stderr or (request.error or b"/dev/stdout",),
        pipefail=False,
    )


def _repeated_flags(request: SlurmRequest) -> dict[bytes, bytes]:
    given = request.given
    variables = {
        name: os.fsencode(given[flag].value or "") for flag, name in _REPEATED.items() if flag in given
    }
    if request.open_mode is not None:
        variables[b"SLURM_OPEN_MODE"] = b"a" if request.open_mode else b"t"
    if request.export and request.export.text.upper() != b"ALL":
        variables[b"SLURM_EXPORT_ENV"] = request.export.text
    return variables


def _notices(request: SlurmRequest) -> list[str]:
    notices = []
    unused = request.treated_as(*_NOT_APPLIED)
    flags = [f"--{each.flag.name}" for each in unused if each.word.lower() != _ALWAYS_SO]
    for name in _REPLACED["gpus"]:
        if name in request.given and _GPU_TYPE.search(request.given[name].value or ""):
            flags.append(f"the GPU type in --{name}")
    if flags:
        notices.append(f"Not applied, since the jobs run in the pilots' allocation: {', '.join(flags)}.")
    if line := late_directive(request.script):
        notices.append(f"The #SBATCH in line {line} is ignored, as by sbatch: it follows the first command.")
    return notices


def _cpus_of_a_node(options: JobOptions) -> int:
    return max(options.pilot_cpus // WHOLE, 1) if options.pilot_cpus else min(find_launcher().nodes.values())
