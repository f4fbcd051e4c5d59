"""`sbatch`. Tools parse all that it prints, so it says nothing that Slurm's would not."""

import os
from functools import partial

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.core.units import format_size
from pilotage.inputs.formats.batch_script.reading import MAX_SCRIPT_BYTES, read_sbatch
from pilotage.integrations.slurm.invocation import Invocation
from pilotage.integrations.slurm.submitting import answers_at_once, highest_exit_code, submit, work_for


def main(call: Invocation) -> int:
    request = read_sbatch(call.arguments, call.environ, os.fsencode(call.cwd), partial(_read, call))
    if answers_at_once(call, request):
        return 0
    submission = submit(call, work_for(call, request))
    if not request.quiet:
        print(f"{'' if request.parsable else 'Submitted batch job '}{submission.slurm_id}", file=call.stdout)
    if not request.wait:
        return 0
    call.stdout.flush()
    call.client.wait(submission.ids, on_progress=lambda _: call.stdout.flush())
    return highest_exit_code(call.client, submission.ids)


def _read(call: Invocation, path: bytes) -> bytes:
    try:
        script = call.read(None if path == b"/dev/stdin" else os.fsdecode(path), MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Unable to open file {printable(path)}: {error.strerror}") from None
    if len(script) > MAX_SCRIPT_BYTES:
        raise InputError(f"the script is larger than the limit of {format_size(MAX_SCRIPT_BYTES)}")
    return script
