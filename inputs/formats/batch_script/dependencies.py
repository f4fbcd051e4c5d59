"""sbatch's `--dependency`, as the conditions that a job waits for."""

from msgspec.structs import replace

from pilotage.core.errors import InputError
from pilotage.core.model.slurm_ids import JobRef
from pilotage.core.model.spec import Condition, Dependencies, When
from pilotage.core.text import printable
from pilotage.inputs.formats.batch_script.request import SlurmRequest


def dependencies_of(request: SlurmRequest, others: Dependencies) -> Dependencies:
    """`others` are those of Pilotage's own `--after` and `--after-any`."""
    try:
        own = parse_dependency(request.dependency or "")
    except InputError as error:
        raise request.given["dependency"].error(error) from None
    return replace(others, conditions=own.conditions, any_of=own.any_of)


def parse_dependency(text: str) -> Dependencies:
    """The matcher looks the IDs up when the work is published."""
    if text in ("", "0"):  # Slurm takes both for no dependency.
        return Dependencies()
    if "," in text and "?" in text:
        raise InputError("a dependency takes either ',' or '?' between its parts, not both")
    parts = filter(None, text.replace("?", ",").split(","))
    conditions = tuple(condition for part in parts for condition in _conditions(part))
    return Dependencies(conditions=conditions, any_of="?" in text)


def _conditions(part: str) -> list[Condition]:
    if part[0].isdigit():
        part = f"{When.ENDED}:{part}"
    kind, *jobs = part.split(":")
    try:
        when = When(kind.lower())
    except ValueError:
        raise InputError(
            f"the dependency {printable(kind, 100)!r} is not supported: use one of {', '.join(When)}"
        ) from None
    if when is When.ALONE and not jobs:
        return [Condition(when)]
    if when is When.ALONE or not jobs:
        raise InputError(f"the dependency {when} takes {'no' if jobs else 'a'} job ID")
    if delayed := [job for job in jobs if job.partition("+")[2].strip("0")]:
        raise InputError(f"a delay in a dependency is not supported: {printable(delayed[0], 100)}")
    return [Condition(when, JobRef.parse(job.partition("+")[0])) for job in jobs]
