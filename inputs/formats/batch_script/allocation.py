"""A batch script and the allocation in which it runs: which to ask for, and whether it lasts long enough."""

import os
import time
from contextlib import suppress

from pilotage.backends import find_allocation
from pilotage.backends.interface import BackendError
from pilotage.core.model.spec import Work
from pilotage.core.units import format_duration
from pilotage.inputs.formats.batch_script.flags import Treatment
from pilotage.inputs.formats.batch_script.reading import MAX_SCRIPT_BYTES, script_request
from pilotage.inputs.text.reading import InputFile, read_text, source_name


def fleet_arguments(source: InputFile) -> list[str]:
    """The script's directives that choose an allocation, and enough GPUs on each node for a task."""
    request = script_request(read_text(source, MAX_SCRIPT_BYTES), source_name(source), (), os.environ)
    words, given = [each.word for each in request.treated_as(Treatment.ALLOCATION)], request.given
    if request.gres:
        return [*words, given["gres"].word]
    gpus = (given[flag].value for flag in ("gpus-per-node", "gpus", "gpus-per-task") if flag in given)
    return words + [f"--gpus-per-node={count}" for count in gpus if count != "0"][:1]


def time_left(walltime: float | None) -> float | None:
    """For pilots that start here and now. None is no limit. It may ask Slurm."""
    allocation = find_allocation()
    end = allocation.stated_end
    with suppress(BackendError):
        end = allocation.end_time()
    return min((each for each in (walltime, end and end - time.time()) if each is not None), default=None)


def time_problem(work: Work, seconds: float | None) -> str | None:
    """Why a batch script's jobs would not start on pilots that have `seconds` left."""
    needs = work.stages[0].template.needs
    wanted = needs.time if needs.min_time is None else needs.min_time
    if wanted is None or seconds is None or wanted < seconds:
        return None
    return (
        f"the script asks for {format_duration(wanted)}, but the allocation has {format_duration(seconds)}. "
        "To run it anyway, give Pilotage --min-time with the time that a job really needs, or --min-time 0"
    )
