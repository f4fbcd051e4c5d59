"""Runs each scenario in a process of its own, and a few at a time, since they mostly wait."""

import os
import select
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from pilotage.core.errors import PilotageError
from pilotage.core.process.interpreter import python_module
from pilotage.core.process.signals import SignalInbox
from pilotage.core.text import printable
from pilotage.harness.audit import BrokenPromise
from pilotage.harness.processes import contained_folder
from pilotage.harness.scenarios import SCENARIOS
from pilotage.harness.site import Site, TimelineEntry

_AT_ONCE = 5


class ScenarioResult(msgspec.Struct, frozen=True):
    """One line of `pilotage repro --json`."""

    scenario: str
    passed: bool
    recovery_seconds: float | None = None
    """From the fault until it was made good."""
    problem: str | None = None
    timeline: list[TimelineEntry] = []


def run_scenarios(
    names: Sequence[str], environ_of: Callable[[str], Mapping[str, str]] = lambda _: os.environ
) -> Generator[ScenarioResult, None, None]:
    """Yields results in order. Closing the generator stops the rest, and waits until they are gone."""
    # However this process ends, the scenarios see their stdin close.
    stdin, held = os.pipe()
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for future in [pool.submit(_run_process, name, environ_of(name), stdin) for name in names]:
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        os.close(held)
        pool.shutdown()
        os.close(stdin)


def _run_process(name: str, environ: Mapping[str, str], stdin: int) -> ScenarioResult:
    process = subprocess.run(
        [*python_module(__name__), name],
        env=environ,
        stdin=stdin,
        capture_output=True,
        start_new_session=True,
    )
    try:
        return msgspec.json.decode(process.stdout, type=ScenarioResult)
    except msgspec.DecodeError:
        said = printable(process.stderr.strip()[-1000:]) or "it was stopped"
        return ScenarioResult(name, False, problem=f"the scenario could not be run: {said}")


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


def main() -> None:
    """Runs one scenario and prints its result. Ending this process, or closing its stdin, leaves nothing."""
    # The scenario has a process of its own, so that it can be ended at any point with nothing half done.
    with SignalInbox((signal.SIGINT, signal.SIGTERM, signal.SIGHUP)) as signals, contained_folder() as folder:
        ended, held = os.pipe()
        if os.fork() == 0:
            try:
                sys.stdout.buffer.write(msgspec.json.encode(_run(sys.argv[1], folder)))
                sys.stdout.flush()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(held)
        select.select([ended, signals.fileno(), sys.stdin], [], [])


if __name__ == "__main__":
    main()
