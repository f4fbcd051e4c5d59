"""A trial run: one real job on real pilots, in a state folder that lasts only as long.

The run has a process of its own, so the caller's signals stay its own, and the trial still ends and
cleans up if the caller is killed.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from pilotage.backends.slurm.allocation import find_allocation
from pilotage.client import Client
from pilotage.core.errors import PilotageError, UnreachableError
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.settings import Settings
from pilotage.core.process.interpreter import python_module
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.python_values import list_work, workflow_work
from pilotage.progress import Progress
from pilotage.records import Submission
from pilotage.run.command import run

# It needs only bash. Its words pass through its scratch folder and then the state folder.
_JOB = 'echo "ran on $PILOTAGE_PILOT" >"$PILOTAGE_SCRATCH/x" && echo "$(<"$PILOTAGE_SCRATCH/x")"'
_TIME_TO_STOP = 30.0


class _Order(Struct, frozen=True):
    folder: bytes
    settings: Settings


class _Outcome(Struct, frozen=True):
    pilots: list[str] = []
    failure: str | None = None


def try_a_job(settings: Settings, parent: Path) -> list[str]:
    """The names of the pilots that ran it, or a PilotageError. Its state folder is made in `parent`."""
    folder = parent / f".pilotage-trial-{os.urandom(8).hex()}"
    # The port may be that of the user's matcher, and one worker on each node is proof enough.
    settings = structs.replace(settings, port=0, name=None, cpus=WHOLE, walltime=None, max_reschedules=0)
    try:
        output, errors, status = _run_apart(_Order(os.fsencode(folder), settings))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        outcome = msgspec.json.decode(output, type=_Outcome)
    except msgspec.DecodeError:
        outcome = _Outcome(failure=f"the trial run ended with status {status}")
    if outcome.failure is None:
        return outcome.pilots
    # Pilots, workers and srun print their last words there, and the first to fail explains the others.
    complaints = [line for line in errors.splitlines() if line[:1].strip() and b"Traceback (" not in line]
    raise UnreachableError("; ".join([*(printable(line, 300) for line in complaints[:1]), outcome.failure]))


def _time_limit(settings: Settings) -> float:
    """The matcher, the pilots and their workers each have their time to start."""
    return 3 * settings.start_timeout


def _run_apart(order: _Order) -> tuple[bytes, bytes, int]:
    try:
        process = subprocess.Popen(
            [*python_module("pilotage.diagnostics.trial"), msgspec.json.encode(order)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise UnreachableError(f"cannot start a process: {error.strerror}") from None
    seconds = _time_limit(order.settings) + _TIME_TO_STOP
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


class _Observer:
    def __init__(self) -> None:
        self.notices: list[str] = []
        self.printed = b""

    def submitted(self, submission: Submission) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        pass

    def notice(self, message: str) -> None:
        if not message.startswith("This allocation has GPUs"):
            self.notices.append(message.removesuffix("."))

    def output(self, data: bytes, stderr: bool) -> None:
        if stderr:
            os.write(2, data)
        else:
            self.printed += data


def _try(client: Client) -> _Outcome:
    allocation, options = find_allocation(os.environ), job_options({}, client.settings)
    nodes = len(allocation.nodes) if allocation else 1
    # Each pilot has one CPU, so a gang has a member on every node.
    gang = {"trial": {"gang": {"node": {"run": _JOB, "replicas": nodes}}}}
    observer = _Observer()
    result = run(client, workflow_work(gang, options) if nodes > 1 else list_work([_JOB], options), observer)
    if result.exit_code:
        causes = [*observer.notices[:1], result.stopped, client.job(result.ids.first()).reason]
        return _Outcome(failure="; ".join(filter(None, causes)))
    lines = observer.printed.decode(errors="replace").splitlines()
    pilots = sorted(line.removeprefix("ran on ") for line in lines if line.startswith("ran on "))
    if len(pilots) != nodes:
        return _Outcome(failure=f"the job is Done, but its output was '{printable(observer.printed, 200)}'")
    return _Outcome(pilots)


def main() -> None:
    order = msgspec.json.decode(sys.argv[1], type=_Order)
    folder, seconds, late = os.fsdecode(order.folder), _time_limit(order.settings), ""

    def time_out(*_: object) -> None:
        nonlocal late
        late = f"the job was not done within {format_duration(seconds)}: "
        signal.raise_signal(signal.SIGTERM)

    def stop(*_: object) -> None:
        """For before and after the time in which the run handles SIGTERM itself."""
        raise UnreachableError("stopped by SIGTERM")

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with Client(folder, order.settings) as client:
            outcome = _try(client)
    except PilotageError as error:
        outcome = _Outcome(failure=str(error))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        shutil.rmtree(folder, ignore_errors=True)
    if outcome.failure is not None:
        # The logs have gone with the folder.
        outcome = _Outcome(failure=late + outcome.failure.replace(f"; pilots' logs are in {folder}/logs", ""))
    with suppress(BrokenPipeError):
        os.write(1, msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
