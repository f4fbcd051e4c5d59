"""A pilot that a `run` starts."""

import os
import sys
from pathlib import Path

import msgspec

from pilotage.agent.main import run_pilot
from pilotage.backends.slurm.allocation import node_share
from pilotage.core.errors import PilotageError
from pilotage.core.protocol.launch import Launch


def main() -> int:
    launch = msgspec.json.decode(sys.argv[1], type=Launch)
    share = node_share(os.environ)
    try:
        return run_pilot(
            Path(os.fsdecode(launch.folder)), launch.settings_on(share.name if share else None), launch
        )
    except PilotageError as error:
        print(f"pilotage: {error}", file=sys.stderr, flush=True)
        return error.exit_code


if __name__ == "__main__":
    os._exit(main())  # All is closed by now, and the run that waits for this need not wait for more.
