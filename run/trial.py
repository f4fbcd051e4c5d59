"""The process that carries out `pilotage doctor`'s trial run, and prints its outcome."""

import os
import shutil
import signal
import sys
from contextlib import suppress

import msgspec

from pilotage.backends import find_launcher
from pilotage.client import Client
from pilotage.core.errors import PilotageError, UnreachableError
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.diagnostics.trial import TrialOrder, TrialOutcome
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.python_values import list_work, workflow_work
from pilotage.progress import Progress
from pilotage.records import Submission
from pilotage.run.command import run

# It needs only bash. Its line passes through its scratch folder and then the state folder.
_MARK = "pilot="
_JOB = f'echo "{_MARK}$PILOTAGE_PILOT" >"$PILOTAGE_SCRATCH/x" && echo "$(<"$PILOTAGE_SCRATCH/x")"'


class _TrialObserver:
    """Keeps the run's notices and the job's stdout."""

    def __init__(self) -> None:
        self.notices: list[str] = []
        self.printed = b""

    def submitted(self, submission: Submission) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        pass

    def notice(self, message: str) -> None:
        self.notices.append(message.removesuffix("."))

    def output(self, data: bytes, stderr: bool) -> None:
        if stderr:
            os.write(2, data)
        else:
            self.printed += data


def _try(client: Client) -> TrialOutcome:
    nodes, options, observer = len(find_launcher().nodes), job_options({}, client.settings), _TrialObserver()
    # Each pilot has one CPU, so a gang has a member on every node.
    gang = {"trial": {"gang": {"node": {"run": _JOB, "replicas": nodes}}}}
    work = workflow_work(gang, options) if nodes > 1 else list_work([_JOB], options)
    result = run(client, work, observer, is_trial=True)
    if result.exit_code:
        causes = [*observer.notices[:1], result.stopped, client.job(result.ids.first()).reason]
        return TrialOutcome(failure="; ".join(filter(None, causes)))
    lines = observer.printed.decode(errors="replace").splitlines()
    pilots = sorted(line.removeprefix(_MARK) for line in lines if line.startswith(_MARK))
    if len(pilots) != nodes:
        return TrialOutcome(
            failure=f"the job is Done, but its output was '{printable(observer.printed, 200)}'"
        )
    return TrialOutcome(pilots)


def main() -> None:
    order = msgspec.json.decode(sys.argv[1], type=TrialOrder)
    folder, late = os.fsdecode(order.folder), ""

    def time_out(*_: object) -> None:
        nonlocal late
        late = f"the job was not done within {format_duration(order.time_limit)}: "
        signal.raise_signal(signal.SIGTERM)

    def stop(*_: object) -> None:
        """For before and after the time in which the run handles SIGTERM itself."""
        raise UnreachableError("stopped by SIGTERM")

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, order.time_limit)
    try:
        with Client(folder, order.settings) as client:
            outcome = _try(client)
    except PilotageError as error:
        outcome = TrialOutcome(failure=str(error))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        shutil.rmtree(folder, ignore_errors=True)
    if outcome.failure is not None:
        outcome = TrialOutcome(failure=late + outcome.failure)
    with suppress(BrokenPipeError):
        os.write(1, msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
