"""A trial run: one real job on real pilots, in a state folder that lasts only as long.

The run has a process of its own (`pilotage.run.trial`), so the caller's signals stay its own, and the
trial still ends and cleans up if the caller is killed.
"""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from pilotage.core.errors import UnreachableError
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.settings import Settings
from pilotage.core.process.interpreter import python_module
from pilotage.core.text import printable
from pilotage.core.units import format_duration

_TIME_TO_STOP = 30.0


class TrialOrder(Struct, frozen=True):
    """What the trial's process is told on its command line."""

    folder: bytes
    settings: Settings

    @property
    def time_limit(self) -> float:
        """The matcher, the pilots and their workers each have their time to start."""
        return 3 * self.settings.start_timeout


class TrialOutcome(Struct, frozen=True):
    """What the trial's process prints: the pilots that ran the job, or why none did."""

    pilots: list[str] = []
    failure: str | None = None


def try_a_job(settings: Settings, parent: Path) -> list[str]:
    """The names of the pilots that ran it, or a PilotageError. Its state folder is made in `parent`."""
    folder = parent / f".pilotage-trial-{os.urandom(8).hex()}"
    # The port may be that of the user's matcher, and one worker on each node is proof enough.
    settings = structs.replace(settings, port=0, name=None, cpus=WHOLE, walltime=None, max_reschedules=0)
    try:
        output, errors, status = _run_apart(TrialOrder(os.fsencode(folder), settings))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        outcome = msgspec.json.decode(output, type=TrialOutcome)
    except msgspec.DecodeError:
        outcome = TrialOutcome(failure=f"the trial run ended with status {status}")
    if outcome.failure is None:
        return outcome.pilots
    # Pilots, workers and srun print their last words there, and the first to fail explains the others.
    complaints = [line for line in errors.splitlines() if line[:1].strip() and b"Traceback (" not in line]
    raise UnreachableError("; ".join([*(printable(line, 300) for line in complaints[:1]), outcome.failure]))


def _run_apart(order: TrialOrder) -> tuple[bytes, bytes, int]:
    try:
        process = subprocess.Popen(
            [*python_module("pilotage.run.trial"), msgspec.json.encode(order)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise UnreachableError(f"cannot start a process: {error.strerror}") from None
    seconds = order.time_limit + _TIME_TO_STOP
    try:
        return *process.communicate(timeout=seconds), process.returncode
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"the trial run did not end within {format_duration(seconds)}") from None
    except BaseException:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_TIME_TO_STOP)
        raise
    finally:
        process.kill()
