"""A pilot that a `run` starts."""

import os
import sys
from pathlib import Path

import msgspec

from pilotage.agent.main import run_pilot
from pilotage.backends import find_allocation
from pilotage.core.errors import PilotageError
from pilotage.core.protocol.launch import PilotLaunchSpec


def main() -> int:
    launch = msgspec.json.decode(sys.argv[1], type=PilotLaunchSpec)
    settings = launch.settings_on(find_allocation().share().name)
    try:
        return run_pilot(Path(os.fsdecode(launch.folder)), settings, launch)
    except PilotageError as error:
        print(f"pilotage: {error}", file=sys.stderr, flush=True)
        return error.exit_code


if __name__ == "__main__":
    os._exit(main())  # All is closed by now, and the run that waits for this need not wait for more.
