"""Choosing a stand-in's handler, and ending its failures as Slurm's commands do."""

from importlib import import_module

from pilotage.core.errors import PilotageError
from pilotage.integrations.slurm import VERSION
from pilotage.integrations.slurm.invocation import Invocation

_SUBMITTERS = ("sbatch", "srun")


def dispatch(call: Invocation) -> int:
    """Returns the exit code. Each command's module has a function `main` that does the same."""
    if list(call.arguments[:1]) in (["--version"], ["-V"]):
        print(f"slurm {VERSION}", file=call.stdout)
        return 0
    module = call.command if call.command in _SUBMITTERS else f"listings.{call.command}"
    try:
        exit_code: int = import_module(f"pilotage.integrations.slurm.{module}").main(call)
    except PilotageError as error:
        print(f"{call.command}: error: {error}", file=call.stderr)
        return 1
    return exit_code
