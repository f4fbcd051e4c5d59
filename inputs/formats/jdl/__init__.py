"""DIRAC's job description language, with sandboxes as local files."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from itertools import groupby

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.spec import JOB_ID, Row, Stage, Template, Text, Work
from pilotage.core.text import printable
from pilotage.inputs.formats.jdl import sandbox
from pilotage.inputs.formats.jdl.job import ATTRIBUTES, JdlJob, JobReader
from pilotage.inputs.formats.jdl.parameters import JOB_ID_MARK, SERIES_ATTRIBUTE, JobAttributes, read_series
from pilotage.inputs.formats.jdl.syntax import Attribute, parse
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.values import absolute, as_bytes, nearest
from pilotage.inputs.sweeps.stages import list_stages
from pilotage.inputs.text.reading import STDIN, InputFile, decode, encode, source_name

RESCHEDULE_EXIT = 222
_SERIES = ("Parameters", "ParameterStart", "ParameterStep", "ParameterFactor")


def read_jdl(source: InputFile, text: bytes, options: JobOptions) -> Work:
    """`options` are the defaults, for what the file does not say."""
    name, path = source_name(source), absolute(as_bytes(source), options.folder)
    attributes = parse(decode(text), name)
    if "Executable" not in attributes:
        if misspelt := nearest("Executable", attributes, cutoff=0.8):
            raise attributes[misspelt].error("did you mean Executable? Every job needs one")
        raise InputError(f"{name} has no Executable")
    series = read_series(attributes)
    results = ("job" if source == STDIN else decode(os.path.splitext(os.path.basename(path))[0])) + ".output"
    folders = options.folder, os.path.dirname(path)
    reader = JobReader(options, folders, results)
    jobs = [JobAttributes(attributes, series, number) for number in range(len(series[""]) if series else 1)]
    stages = _stages(jobs, reader, options)
    notices = []
    if left_out := [*_meaningless(attributes), *reader.remarks]:
        notices.append(f"{name}: no meaning here: {printable(', '.join(left_out), 2000)}")
    if _is_left_behind(jobs[0], folders):
        program = printable(jobs[0].text("Executable").strip(), 200)
        notices.append(f"{name}: a job runs in a folder of its own, so {program} should be in InputSandbox")
    if jobs[0].items("OutputSandbox"):
        notices.append(f"{name}: each job's OutputSandbox goes to {printable(results)}/ID/")
    return Work(name, stages, notices=tuple(notices))


def _is_left_behind(job: JobAttributes, folders: tuple[bytes, ...]) -> bool:
    """The executable is a file here, which nothing seems to bring into the job's folder."""
    program = job.text("Executable").strip()
    if os.path.isabs(program) or JOB_ID_MARK in program or ("/" not in program and shutil.which(program)):
        return False
    top = os.path.normpath(program).partition("/")[0]
    inputs = [os.path.basename(item.rstrip("/")) for item in job.items("InputSandbox")]
    may_come = top in inputs or any(re.search(r"\.t(ar|gz|bz2|xz)\b", name) for name in inputs)
    return not may_come and any(os.path.isfile(os.path.join(folder, encode(program))) for folder in folders)


def _meaningless(attributes: Mapping[str, Attribute]) -> Iterator[str]:
    for name in attributes:
        if name not in ATTRIBUTES and not SERIES_ATTRIBUTE.fullmatch(name):
            # DIRAC itself gives each job of a series a Parameter.
            if name != "Parameter" and (meant := nearest(name, [*ATTRIBUTES, *_SERIES], cutoff=0.88)):
                raise attributes[name].error(
                    f"did you mean {meant}? If not, remove it: it has no meaning here"
                )
            yield name


def _common_template(options: JobOptions) -> Template:
    setup = sandbox.SCRIPT
    if options.setup is not None:
        setup = b"{ %s\n}\ncase $? in 0) ;; *) exit ;; esac%s" % (options.setup, setup)
    template = options.template(structs.replace(options.program(), setup=setup))
    requeues = tuple(sorted({*options.requeue_on_exit, RESCHEDULE_EXIT}))
    policy = structs.replace(template.policy, requeue_on_exit=requeues, reschedule_exit=RESCHEDULE_EXIT)
    return structs.replace(template, policy=policy)


def _stages(jobs: list[JobAttributes], reader: JobReader, options: JobOptions) -> list[Stage]:
    common = _common_template(options)
    split = (_split(reader.read(job), job.parameters, common) for job in jobs)
    runs = [(template, [row for _, row in alike]) for template, alike in groupby(split, lambda pair: pair[0])]
    if jobs[0].parameters:
        return list_stages(runs, options)
    return [Stage(runs[0][0], dependencies=options.dependencies)]


def _split(job: JdlJob, parameters: dict[str, str], common: Template) -> tuple[Template, Row]:
    """A parametric job's text goes into its row, so that many jobs share one template."""
    row = list(map(encode, parameters.values()))

    def text_of(words: str) -> Text:
        pieces: list[bytes | int] = []
        for literal in map(encode, words.split(JOB_ID_MARK)):
            pieces += [len(row) if parameters else literal, JOB_ID]
            row.append(literal)
        return tuple(pieces[:-1])

    env = dict(common.program.env) | {encode(name): text_of(value) for name, value in sorted(job.env.items())}
    program = structs.replace(common.program, line=text_of(job.line), env=tuple(sorted(env.items())))
    name = text_of(job.name) if job.name else common.name
    inputs = (*common.inputs, env[b"JDL_INPUTS"])
    returned = encode(glob.escape(job.env["JDL_RESULTS"])) + b"/", JOB_ID, b"/**"
    outputs = (*common.outputs, returned) if job.env["JDL_OUTPUTS"] else common.outputs
    template = structs.replace(
        common, program=program, name=name, needs=job.needs, inputs=inputs, outputs=outputs
    )
    if parameters:
        columns = (*parameters, *[""] * (len(row) - len(parameters)))
        template = structs.replace(template, columns=columns, kind="list")
    return template, tuple(row)
