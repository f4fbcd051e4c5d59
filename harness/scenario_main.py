"""Runs one scenario and prints its result. Ending this process, or closing its stdin, leaves nothing."""

import os
import select
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from pilotage.core.errors import PilotageError
from pilotage.core.process.signals import SignalInbox
from pilotage.core.text import printable
from pilotage.harness.processes import contained_folder
from pilotage.harness.results import BrokenPromise, ScenarioResult
from pilotage.harness.scenarios import SCENARIOS
from pilotage.harness.site import Site


def _run(name: str, folder: Path) -> ScenarioResult:
    os.chdir(folder)
    site, problem = Site(folder, os.getppid()), None
    try:
        SCENARIOS[name](site)
        site.audit()
    except (BrokenPromise, PilotageError, OSError) as error:
        problem = printable(str(error))
    seconds = None if problem or site.recovery_seconds is None else round(site.recovery_seconds, 3)
    return ScenarioResult(name, problem is None, seconds, problem, site.timeline())


def _run_and_exit(name: str, folder: Path) -> NoReturn:
    try:
        sys.stdout.buffer.write(msgspec.json.encode(_run(name, folder)))
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def main() -> None:
    # The scenario has a process of its own, so that it can be ended at any point with nothing half done.
    with SignalInbox((signal.SIGINT, signal.SIGTERM, signal.SIGHUP)) as signals, contained_folder() as folder:
        ended, held = os.pipe()
        if os.fork() == 0:
            _run_and_exit(sys.argv[1], folder)
        os.close(held)
        select.select([ended, signals.fileno(), sys.stdin], [], [])


if __name__ == "__main__":
    main()
