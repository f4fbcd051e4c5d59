"""`srun`. Outside our jobs it queues a job of the size asked for, whose script is the same `srun`."""

import os
import shlex
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.slurm_ids import LAST_SITE_ID
from pilotage.core.payload.stand_ins import real_command, with_real_commands
from pilotage.core.protocol.requests import Watch, WatchAnswer
from pilotage.gang.steps.allocation import STEPS_VARIABLE
from pilotage.inputs.formats.batch_script.reading import read_srun
from pilotage.inputs.formats.batch_script.request import SlurmRequest
from pilotage.integrations.slurm.invocation import Invocation
from pilotage.integrations.slurm.srun_streams import SrunStreams
from pilotage.integrations.slurm.submitting import (
    answers_at_once,
    highest_exit_code,
    own_exit_code,
    submit,
    work_for,
)
from pilotage.progress import Progress
from pilotage.records import labelled

_POLL_SECONDS = 0.05
_OF_THE_JOB = ("cpus-per-gpu", "dependency", "ntasks-per-gpu", "signal", "time", "time-min")


def main(call: Invocation) -> int:
    if (job := _job_named(call)) is not None and job <= LAST_SITE_ID:
        if program := real_command("srun", call.environ):
            os.execve(program, ["srun", *call.arguments], with_real_commands(call.environ))
        raise InputError(f"Unable to confirm allocation for job {job}: Invalid job id specified")
    request = read_srun(call.arguments, call.environ)
    if STEPS_VARIABLE.decode() in call.environ and not (request.help or request.version):
        from pilotage.gang.steps.srun import srun

        return srun(request)
    if request.jobid is not None:
        raise InputError("--jobid: a step of one of Pilotage's jobs can be started only from within that job")
    if not (request.words or request.help or request.version):
        raise InputError("No command given to execute.")
    return 0 if answers_at_once(call, request) else _run_as_job(call, request)


def _job_named(call: Invocation) -> int | None:
    """Found without the parser, which would refuse some flags that are meant for the real `srun`."""
    before = ""
    for word in call.arguments:
        name, _, value = (f"{before}={word}" if before == "--jobid" else word).partition("=")
        if name == "--jobid" and value.isdecimal():
            return int(value)
        if not word.startswith("-") and not (before.startswith("-") and "=" not in before):
            break  # The command begins here at the latest.
        before = word
    return None


def _run_as_job(call: Invocation, request: SlurmRequest) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    client, ids = call.client, IdSet()
    with TemporaryDirectory(prefix="srun-", dir=client.dir, ignore_cleanup_errors=True) as folder:
        streams = SrunStreams(Path(folder))
        work = work_for(call, _as_batch_job(request, streams))
        try:
            ids = submit(call, structs.replace(work, source=shlex.join(["srun", *call.arguments])[:1000])).ids
            streams.start_input()
            with client.channel.patience.through_outages(call.notify):
                while _is_unfinished(client, ids):
                    streams.pass_output()
        except BaseException:
            if ids:
                client.cancel(ids)
            raise
        finally:
            streams.stop_input()
        streams.pass_output()
    job = client.job(ids.first())
    if job.reason and own_exit_code(job) is None:
        print(f"srun: error: {job.reason}", file=call.stderr)
    return highest_exit_code(client, ids)


def _as_batch_job(request: SlurmRequest, streams: SrunStreams) -> SlurmRequest:
    """The files, the folder and the variables that were asked for are the step's, and not the job's."""
    flags = [each.word for name, each in request.given.items() if name not in _OF_THE_JOB]
    step = shlex.join(["srun", *flags, "--", *map(os.fsdecode, request.words)])
    return structs.replace(
        request,
        script=os.fsencode(f"#!/bin/bash -p\nexec {step} {streams.input_redirection}\n"),
        words=request.words[:1],
        no_requeue=True,
        input=None,
        output=streams.pattern_for(1),
        error=streams.pattern_for(2),
        chdir=None,
        export=None,
    )


def _is_unfinished(client: Client, ids: IdSet) -> bool:
    answer = client.channel.call(Watch(ids.spans(), _POLL_SECONDS), WatchAnswer)
    return Progress(labelled(answer.counts), 0.0).unfinished > 0
