"""The computing element that DIRAC's JobAgent drives. Its method names and dicts are DIRAC's."""

# ruff: noqa: N802, N803

import os
import stat
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count
from typing import Any, NamedTuple

from DIRAC import S_ERROR, S_OK
from DIRAC.Resources.Computing.ComputingElement import ComputingElement

from pilotage.ce.job import Job, Key
from pilotage.core.model.states import Outcome
from pilotage.core.results import Result
from pilotage.core.units import plural
from pilotage.integrations.dirac import job_files
from pilotage.integrations.dirac.polled_pool import PolledPool

_HIGHEST_PAYLOAD_CODE = 128
"""Higher codes stand for signals, and for the wrapper's own failures."""


class _StartedJob(NamedTuple):
    """One start of a DIRAC job in the pool, with what is to be cleaned up after it."""

    job_id: str
    processors: int
    cleanup: ExitStack


class PilotageComputingElement(ComputingElement):  # type: ignore[misc]
    """Asynchronous. A task's ID is its job's ID, and every task gets one entry in `taskResults`."""

    def __init__(self, ceName: str) -> None:
        self._lock = threading.RLock()
        self._pool: PolledPool | None = None
        self._serials = count(1)
        self._runs: dict[Key, _StartedJob] = {}
        self._latest: dict[str, Key] = {}
        """The run whose result counts, for each job that has none yet."""
        self._submitted = 0
        super().__init__(ceName)
        self._reset()

    def _reset(self) -> Any:
        self._processors = max(int(self.ceParameters.get("NumberOfProcessors", 1)), 1)
        self.ceParameters.update(AsyncSubmission=True, MaxTotalJobs=self._processors)
        return S_OK()

    def submitJob(self, executableFile: str, proxy: str | None = None, **request: Any) -> Any:
        """Always succeeds: the agent forgets a job after an error, and blames another for an exception."""
        serial = next(self._serials)
        job_id = str((request.get("jobDesc") or {}).get("jobID", f"task-{serial}"))
        with self._lock:
            self._submitted += 1
            try:
                self._supersede(job_id)
                self._start(serial, job_id, os.path.abspath(executableFile), proxy, request)
            except Exception as error:
                self.taskResults[job_id] = S_ERROR(f"Pilotage cannot start job {job_id}: {error}")
        return S_OK(job_id)

    def getCEStatus(self) -> Any:
        if refusal := self._refusal():
            return S_ERROR(refusal)  # This stops the agent before it matches a job.
        with self._lock:
            running, free = len(self._latest), self._free_processors()
        return S_OK() | {
            "SubmittedJobs": self._submitted,
            "RunningJobs": running,
            "WaitingJobs": 0,
            "UsedProcessors": self._processors - free,
            "AvailableProcessors": free,
            "AvailableRAM": int(self.ceParameters.get("MaxRAM") or 0),
        }

    def getDescription(self) -> Any:
        """Requests to try in turn. Under `MultiProcessorStrategy` the widest jobs are asked for first."""
        described = super().getDescription()
        if not described["OK"]:
            return described
        plain, wanted = described["Value"], []
        if self.ceParameters.get("MultiProcessorStrategy"):
            free = plain["NumberOfProcessors"]
            wanted = ["WholeNode"] * (free == self._processors)
            wanted += [f"{free}Processors", "MultiProcessor"] * (free > 1)
        required = plain.get("RequiredTag", [])
        return S_OK([*(plain | {"RequiredTag": [*required, tag]} for tag in wanted), plain])

    def shutdown(self) -> Any:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.finish()
        return S_OK(self.taskResults)

    def _refusal(self) -> str | None:
        # A site that asks for containers must never get bare processes instead.
        inner = self.ceParameters.get("InnerCESubmissionType", "InProcess")
        return None if inner == "InProcess" else f"Pilotage/{inner} is not supported: set LocalCE = Pilotage"

    def _free_processors(self) -> int:
        return max(self._processors - sum(self._runs[key].processors for key in self._latest.values()), 0)

    def _supersede(self, job_id: str) -> None:
        """A rescheduled job can come back before its earlier run is over, or that run's result is read."""
        self.taskResults.pop(job_id, None)
        if (earlier := self._latest.pop(job_id, None)) is not None and self._pool is not None:
            self._pool.cancel(earlier, "its job was matched again")

    def _start(
        self, serial: int, job_id: str, wrapper: str, proxy: str | None, request: Mapping[str, Any]
    ) -> None:
        with ExitStack() as cleanup:
            inputs = request.get("inputs") or []
            job_files.remove_later([wrapper, *([inputs] if isinstance(inputs, str) else inputs)], cleanup)
            if refusal := self._refusal():
                raise ValueError(refusal)
            processors = _processors_for(request, self._free_processors(), self._processors)
            os.chmod(wrapper, os.stat(wrapper).st_mode | stat.S_IXUSR)
            env = {}
            if proxy:
                period = self.proxyCheckPeriod
                env["X509_USER_PROXY"] = job_files.keep_proxy(proxy, period, self._monitorProxy, cleanup)
            self._publish(job_id, processors, (request.get("jobDesc") or {}).get("extraOptions") or "")
            self._pool = self._pool or PolledPool(self._processors, self._lock, self._take_result)
            self._pool.submit(Job(serial, [wrapper], cpus=processors, env=env))
            self._runs[serial] = _StartedJob(job_id, processors, cleanup.pop_all())
            self._latest[job_id] = serial

    def _publish(self, job_id: str, processors: int, options: str) -> None:
        configuration = options if options.endswith(".cfg") else "pilot.cfg"
        try:
            job_files.publish_processors(configuration, job_id, processors)
        except (OSError, ValueError) as error:
            self.log.warn(f"Cannot record the processors of job {job_id} in {configuration}: {error}")

    def _take_result(self, key: Key, result: Result) -> None:
        run = self._runs.pop(key)
        with run.cleanup:
            if self._latest.get(run.job_id) == key:
                del self._latest[run.job_id]
                self.taskResults[run.job_id] = _answer(result)


def _processors_for(request: Mapping[str, Any], free: int, total: int) -> int:
    least = most = 1
    if request.get("mpTag"):
        least = total if request.get("wholeNode") else max(int(request.get("numberOfProcessors") or 1), 1)
        most = max(int(request.get("maxNumberOfProcessors") or 0), least)
    if least > free:
        raise ValueError(f"it needs {plural(least, 'processor')}, with {free} of {total} free")
    return min(most, free)


def _answer(result: Result) -> Any:
    """An error makes the agent reschedule the job. An exit code tells how the wrapper's payload ended."""
    exited = result.outcome in (Outcome.SUCCEEDED, Outcome.FAILED)
    if exited and (code := result.exit_code or 0) <= _HIGHEST_PAYLOAD_CODE:
        return S_OK(code)
    return S_ERROR(f"job wrapper {result.outcome.replace('_', ' ')}: {result.reason}")
