"""Our `sbatch`, `srun` and the others for a batch job, whose ID means nothing to the real ones."""

import os
import re
from functools import cache

from msgspec import structs

from pilotage.backends.interface import Allocation
from pilotage.ce.job import Job, plain_variables
from pilotage.ce.processes.spawn import DEFAULT_PATH
from pilotage.core.bash.quoting import quoted
from pilotage.core.model.batch_job import HEAD
from pilotage.core.payload.stand_ins import HANDLER_MODULE, OUTER_ALLOCATION, lay_out
from pilotage.gang.processes import own_module

_LOGIN_SHELL = re.compile(rb"#!.*\b(?:ba|da|k|z)?sh\b.*[ \t](?:-[a-z]*l[a-z]*|--login)\b")


def with_stand_ins(job: Job, state_folder: bytes, allocation: Allocation) -> Job:
    """A job in a container gets none, since it has a PATH of its own and no Python of ours."""
    env = plain_variables(job.env) | plain_variables(
        {OUTER_ALLOCATION: f"{allocation.id or ''} {allocation.restarts}"}
    )
    if job.image is None:
        path = env.get(b"PATH") or (job.base_env or {}).get(b"PATH") or DEFAULT_PATH
        env[b"PATH"] = b"%s:%s" % (_stand_ins(state_folder), path)
        if job.script and _LOGIN_SHELL.match(job.script):
            job = structs.replace(job, script=_with_first_on_path(job.script, _stand_ins(state_folder)))
    return structs.replace(job, env=env)


def _with_first_on_path(script: bytes, folder: bytes) -> bytes:
    """A login shell's profile may put the real Slurm first again, and only the script runs after it.

    The assignment shares the first command's line, so that the directives and the lines' numbers stay.
    """
    assignment = b"PATH=%s:$PATH; " % quoted(folder)
    body = HEAD.sub(b"", script, 1)
    return script.removesuffix(body) + assignment + body.removeprefix(assignment) if body else script


@cache
def _stand_ins(state_folder: bytes) -> bytes:
    return os.fsencode(lay_out(os.fsdecode(state_folder), own_module(HANDLER_MODULE)))
