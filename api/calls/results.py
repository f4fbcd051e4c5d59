"""What came of a call: the value or the exception of the attempt that made its job final."""

import pickle
from pathlib import Path
from typing import Any

from pilotage.calls import files
from pilotage.core.errors import CallError, InputError
from pilotage.core.model.states import Outcome, State
from pilotage.core.pickling import Raised
from pilotage.output.logs import describe_failure
from pilotage.reader import Reader
from pilotage.records import JobRecord
from pilotage.store.faults import folder_error


def result_of(client: Reader, job: JobRecord) -> Any:
    """Each attempt has a file of its own, so one that was given up cannot spoil another's."""
    if f"from {files.JOB_MODULE} import" not in job.command:
        raise InputError(f"job {job.id} ran a command, not a Python call: `logs` has its output")
    is_done = job.state == State.DONE.label
    ran = [attempt for attempt in job.attempts if attempt.outcome != Outcome.RETURNED]
    if is_done:
        attempt = next(each for each in reversed(ran) if each.outcome == Outcome.SUCCEEDED)
        path = files.result_path(client.folder.calls, job.id, attempt.number)
        if (content := _read(path, files.RETURNED)) is None:
            raise CallError(f"job {job.id} is Done, but its result is not at {path}")
        try:
            return pickle.loads(content)
        except Exception as why:
            raise CallError(f"what job {job.id} returned cannot be unpickled here: {why!r}") from why
    if job.state == State.FAILED.label and ran and ran[-1].outcome == Outcome.FAILED:
        path = files.result_path(client.folder.calls, job.id, ran[-1].number)
        if raised := _raised(_read(path, files.RAISED)):
            raise raised.error()
        if ran[-1].exit_code == 0 and not path.exists():
            raise CallError(f"job {job.id} is Failed: its interpreter exited with 0 before the call returned")
    raise CallError(describe_failure(client, job))


def _raised(content: bytes | None) -> Raised | None:
    try:
        return pickle.loads(content) if content else None
    except (pickle.UnpicklingError, EOFError):  # The job could not write all of it, as its stderr says.
        return None


def _read(path: Path, mark: bytes) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read() if file.read(len(mark)) == mark else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise folder_error(f"cannot read the result {path}", error) from None
