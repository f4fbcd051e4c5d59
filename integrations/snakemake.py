"""`snakemake --executor pilotage`.

Every Snakemake process imports this, whatever its executor, so the rest of Pilotage is imported on use.
"""

import shlex
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from pilotage.core.errors import InputError, PilotageError, UnreachableError

if TYPE_CHECKING:
    from pilotage.embedded import EmbeddedRun
    from pilotage.records import JobRecord

_LEAST_MEM_MB = 256
"""Each job is a Snakemake process, which needs room of its own."""
_GPU_RESOURCES = ("gpu", "gpus", "nvidia_gpu")
_MAX_PRIORITY = 2**31 - 1
_POLL_SECONDS = 0.2
_EXIT_SECONDS = 60.0


def _flag(text: str) -> Any:
    return field(default=None, metadata={"help": text, "type": str})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    """The plugin's `--pilotage-*` flags."""

    dir: str | None = _flag("The state folder of a running matcher. Without it, Snakemake starts its own.")
    cpus: str | None = _flag("CPUs for each pilot that Snakemake starts. By default, all that it has.")
    mem: str | None = _flag("Memory for each pilot that Snakemake starts, as in 64G.")
    gpus: str | None = _flag("GPUs for each pilot that Snakemake starts.")


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # Jobs inherit them, and `ps` does not show them.
    auto_deploy_default_storage_provider=False,
)


class SnakemakeExecutor(RemoteExecutor):  # type: ignore[misc]
    """Runs each of Snakemake's jobs as a job of Pilotage."""

    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("The pilotage executor does not support --immediate-submit.")
        self.next_seconds_between_status_checks = _POLL_SECONDS
        self._unfinished: set[int] = set()
        self._run: EmbeddedRun | None = None
        self._heard_at = time.monotonic()
        # Ctrl-C strikes the main thread, and must not fall between queueing a job and noting its ID.
        self._submitter = ThreadPoolExecutor(1)
        with _explained():
            self._connect(self.workflow.executor_settings or ExecutorSettings())
        self.logger.info(f"Pilotage's state folder: {self._client.dir}")

    def run_job(self, job: Any) -> None:
        line, options = self.format_job_exec(job), _job_options(job) | {"env": self.envvars()}
        with _explained():
            job_id = self._submitter.submit(self._submit, line, options).result()
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=str(job_id)))

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        by_id = {int(info.external_jobid): info for info in active_jobs}
        with _explained():
            for record in self._ended(list(by_id)) if by_id else ():
                self._unfinished.discard(record.id)
                if record.state == "Done":
                    self.report_job_success(by_id.pop(record.id))
                else:
                    self._report_failure(by_id.pop(record.id), self._describe_failure(record))
        for info in by_id.values():
            yield info

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        """`active_jobs` lacks those that are being checked on, so it goes by its own list."""
        self._submitter.shutdown()
        if jobs := list(self._unfinished):
            self._unfinished.clear()
            self._stop_checking()
            try:
                self._client.cancel(jobs)
                self._await_exits(jobs)
            except PilotageError as error:
                self.logger.error(f"Pilotage could not cancel its jobs: {error}")

    def shutdown(self) -> None:
        try:
            self.cancel_jobs([])
            super().shutdown()
        finally:
            self._client.close()
            if self._run is not None:
                self._run.close()

    def _connect(self, flags: ExecutorSettings) -> None:
        from pilotage.client import Client
        from pilotage.embedded import EmbeddedRun
        from pilotage.inputs.settings import load_settings
        from pilotage.run.folders import new_run_folder

        sizes = {"cpus": flags.cpus, "mem": flags.mem, "gpus": flags.gpus}
        settings = load_settings(sizes)
        if flags.dir is None:
            self._run = EmbeddedRun(settings, new_run_folder(Path(".snakemake/pilotage")))
            self._client = Client(self._run.folder, self._run.settings)
        elif given := [name for name, size in sizes.items() if size is not None]:
            raise InputError(
                f"--pilotage-{given[0]} sizes Snakemake's own pilots; with --pilotage-dir it has none"
            )
        else:
            self._client = Client(flags.dir, settings)
            self._client.channel.require_matcher()

    def _checking_run(self) -> AbstractContextManager[None]:
        from pilotage.embedded import checking

        return checking(self._run)

    def _submit(self, line: str, options: dict[str, object]) -> int:
        with self._checking_run():
            job_id = self._client.submit(line, **options).id
        self._unfinished.add(job_id)
        return job_id

    def _ended(self, jobs: list[int]) -> list["JobRecord"]:
        """A matcher that is away gets as long to come back as its pilots give it."""
        with self._checking_run():
            try:
                ended = list(self._client.jobs(jobs, state=("Done", "Failed", "Killed", "Skipped")))
                self._client.channel.require_matcher()
            except UnreachableError:
                if time.monotonic() - self._heard_at > self._client.settings.matcher_timeout:
                    raise
                return []
        self._heard_at = time.monotonic()
        return ended

    def _report_failure(self, info: Any, description: str) -> None:
        if info.job.is_group():  # Snakemake drops the message that comes with a group's error.
            self.logger.error(f"Group {info.job.groupid}: {description}")
        self.report_job_error(info, msg=description)

    def _describe_failure(self, record: "JobRecord") -> str:
        tail = self._client.stderr_tail(record.id).decode(errors="replace").strip()
        command = f"pilotage logs {record.id} --stderr --dir {shlex.quote(str(self._client.dir))}"
        said = f"The end of its stderr (`{command}` has all):\n{tail}\n" if tail else ""
        return f"Pilotage job {record.id} is {record.state}: {record.reason}.\n{said}"

    def _stop_checking(self) -> None:
        with self.lock:
            self.wait = False
        self.wait_thread.join()

    def _await_exits(self, jobs: list[int]) -> None:
        """No job may still be writing when Snakemake cleans up after it."""
        deadline = time.monotonic() + _EXIT_SECONDS
        while time.monotonic() < deadline and any(
            attempt.ended_at is None for record in self._client.jobs(jobs) for attempt in record.attempts
        ):
            if self._client.stale:
                return
            time.sleep(_POLL_SECONDS)


def _job_options(job: Any) -> dict[str, object]:
    amounts = {name: _amount(value) for name, value in job.resources.items()}
    mem, minutes = amounts.get("mem_mb"), amounts.get("runtime")
    return {
        "name": job.name,
        "cpus": job.threads,
        "mem": f"{max(mem, _LEAST_MEM_MB)}M" if mem else None,
        "time": minutes * 60 if minutes else None,
        "gpus": next(filter(None, map(amounts.get, _GPU_RESOURCES)), None),
        "priority": max(min(job.priority, _MAX_PRIORITY), -_MAX_PRIORITY),
    }


def _amount(value: object) -> float | None:
    """Other text, as of a resource that depends on files still to be made, asks for nothing."""
    if isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value if isinstance(value, int | float) else None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PilotageError as error:
        raise WorkflowError(f"Pilotage: {error}") from None
