"""Our `sbatch`, `srun` and the others for a batch job, whose ID means nothing to the real ones."""

import os
from functools import cache

from msgspec import structs

from pilotage.backends.interface import Allocation
from pilotage.ce.job import Job, plain_variables
from pilotage.ce.processes.spawn import DEFAULT_PATH
from pilotage.core.payload.stand_ins import HANDLER_MODULE, OUTER_ALLOCATION, lay_out
from pilotage.gang.processes import own_module


def with_stand_ins(job: Job, state_folder: bytes, allocation: Allocation) -> Job:
    """A job in a container gets none, since it has a PATH of its own and no Python of ours."""
    env = plain_variables(job.env) | plain_variables(
        {OUTER_ALLOCATION: f"{allocation.id or ''} {allocation.restarts}"}
    )
    if job.image is None:
        path = env.get(b"PATH") or (job.base_env or {}).get(b"PATH") or DEFAULT_PATH
        env[b"PATH"] = b"%s:%s" % (_stand_ins(state_folder), path)
    return structs.replace(job, env=env)


@cache
def _stand_ins(state_folder: bytes) -> bytes:
    return os.fsencode(lay_out(os.fsdecode(state_folder), own_module(HANDLER_MODULE)))
