"""`pilotage doctor`."""

from typing import Any

import click
import msgspec

from pilotage.cli.flags import folder_flags, json_flag, open_client, setting
from pilotage.cli.render.console import print_json
from pilotage.core.errors import PilotageError
from pilotage.core.text import printable


@click.command(short_help="Check this site before time is spent.")
@setting("--scratch", "DIR", "The scratch folder to check.")
@setting("--grace", "DURATION", "A grace to hold against Slurm's KillWait.")
@json_flag
@folder_flags
def doctor(**flags: Any) -> int:
    """Check Slurm, scratch, the state folder, limits, the container runtime and the way to the matcher.

    Last, it runs a trial job on real pilots, as `run` would here, apart from your queue.
    It looks from where it runs, and exits 3 if a check fails.

    \b
    Examples:
      pilotage doctor
      srun --nodes 1 pilotage doctor --scratch /local
    """
    from pilotage.diagnostics.doctor import examine

    failed = False
    with open_client(flags) as client:
        for finding in examine(client):
            failed |= finding.level == "failed"
            if flags["as_json"]:
                print_json([msgspec.to_builtins(finding)])
            else:
                print(f"{finding.level:<8} {finding.check:<13} {printable(finding.detail)}", flush=True)
    return PilotageError.exit_code if failed else 0
