"""One call of a stand-in in a process of its own, for `srun` and where no `as-slurm` can be reached."""

import io
import os
import signal
import sys
from functools import partial

from pilotage.client import Client
from pilotage.core.errors import PilotageError
from pilotage.gang.processes import given_environment
from pilotage.integrations.slurm.dispatch import dispatch
from pilotage.integrations.slurm.invocation import Invocation, submitter_of


def main(command: str, folder: str, submitter: str, *arguments: str) -> int:
    for name in os.environb.keys() - (given := given_environment()).keys():
        del os.environb[name]
    os.environb.update(given)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="surrogateescape")
    try:
        with Client(folder) as client:
            call = Invocation(
                command,
                arguments,
                os.environ,
                os.readlink("/proc/self/cwd"),
                sys.stdout,
                sys.stderr,
                client,
                submitter=submitter_of(submitter, os.environ),
                notify=partial(print, f"{command}:", file=sys.stderr),
            )
            exit_code = dispatch(call)
            sys.stdout.flush()
    except PilotageError as error:
        sys.exit(f"{command}: error: {error}")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # Python would complain, as it exits, of the output that is left.
    return exit_code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
