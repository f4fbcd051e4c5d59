"""The variables that Pilotage sets for one job. They must not pass on to the work that this job submits."""

import os
import re
from collections.abc import Mapping
from zlib import crc32

from pilotage.core.model.spec import Environment
from pilotage.core.payload.remote_shell import TOOLS_IN_CONTAINER
from pilotage.core.payload.stand_ins import without_stand_ins

DEFAULTS = b"PILOTAGE_DEFAULTS"
"""Lists variables that a user could have set too, each with a checksum of the value that Pilotage gave it."""
ARRAY_ID = b"SLURM_ARRAY_JOB_ID"
"""If this is marked, the array is one of ours, and not one of `sbatch`."""

_OF_ONE_JOB = re.compile(
    rb"PILOTAGE_(?:JOB_ID|ATTEMPT|INDEX|ITEM|CPUS|DEADLINE|PILOT|SCRATCH|DEFAULTS|INVITATION"
    rb"|ROLE|(?:LOCAL_)?(?:RANK|SIZE)|HOSTFILE|PORT|POD|MPI|ENTER|OUTER_ALLOCATION|STEPS)"
)
# Outside a job these are another launcher's, or the user's.
_OF_OTHER_LAUNCHERS = re.compile(
    rb"LAUNCHER_(?:JID|NJOBS)|SWARM_COMM_ID|JOBID|DIRAC_JOB_PROCESSORS"
    rb"|DISBATCH_(?:JOBID|NAMETASKS|(?:REPEAT_INDEX|STREAM_INDEX|TASKID)(?:_ZP)?)"
)
_GANG_TOOLS = re.compile(rb"/.*/tools/[0-9a-f]{12}/host|" + re.escape(TOOLS_IN_CONTAINER))


def marked(defaults: Mapping[bytes, bytes], environ: Mapping[bytes, bytes]) -> Environment:
    """`defaults`, and the variable DEFAULTS, which lists them after any that `environ` lists."""
    marks = [*environ.get(DEFAULTS, b"").split(), *(_mark(*item) for item in defaults.items())]
    return {**defaults, DEFAULTS: b" ".join(marks)}


def without_own(environ: Mapping[bytes, bytes]) -> Environment:
    """The environment less what Pilotage set for the job. A variable that the job changed is kept."""
    kept = {name: value for name, value in environ.items() if not _OF_ONE_JOB.fullmatch(name)}
    if b"PATH" in kept:
        kept[b"PATH"] = os.fsencode(without_stand_ins(os.fsdecode(kept[b"PATH"])))
    if b"PILOTAGE_JOB_ID" not in environ:
        return kept
    marks = set(environ.get(DEFAULTS, b"").split())
    if scratch := environ.get(b"PILOTAGE_SCRATCH"):
        marks.add(_mark(b"TMPDIR", scratch))
    if _mark(ARRAY_ID, environ.get(ARRAY_ID, b"")) in marks:
        kept = {name: value for name, value in kept.items() if not name.startswith(b"SLURM_ARRAY_")}
    if b"PATH" in kept:
        kept[b"PATH"] = b":".join(
            each for each in kept[b"PATH"].split(b":") if not _GANG_TOOLS.fullmatch(each)
        )
    return {
        name: value
        for name, value in kept.items()
        if _mark(name, value) not in marks and not _OF_OTHER_LAUNCHERS.fullmatch(name)
    }


def _mark(name: bytes, value: bytes) -> bytes:
    return b"%s:%x" % (name, crc32(value))
