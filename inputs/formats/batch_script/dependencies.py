"""`--dependency`, as what a stage waits for."""

from pilotage.core.model.spec import Dependencies
from pilotage.inputs.formats.batch_script.request import Request


def dependencies_of(request: Request, others: Dependencies) -> Dependencies:
    """`others` are those of Pilotage's own `--after`."""
    if request.dependency is not None:
        raise request.given["dependency"].error("it is not honoured")
    return others
