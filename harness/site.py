"""A small site in one folder: the real processes that a scenario starts, and its ways of watching them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pilotage.ce.processes import tree
from pilotage.client import Client
from pilotage.connection.channel import Channel
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.settings import Settings
from pilotage.core.model.spec import Work
from pilotage.core.process.interpreter import python_module
from pilotage.core.protocol.listener import LOOPBACK
from pilotage.core.text import printable
from pilotage.harness import audit
from pilotage.harness.audit import FINAL_LABELS, RECORD_LAUNCH, BrokenPromise, PayloadLaunch, expect
from pilotage.harness.faults import FAULT_VARIABLE, JobFault, PilotFaults
from pilotage.harness.processes import descends_from, live_descendants
from pilotage.harness.proxy import MessageProxy
from pilotage.inputs.options.job_options import JobOptions, job_options
from pilotage.inputs.work import array_work
from pilotage.records import JobRecord, PilotRecord
from pilotage.store.ownership import read_owner
from pilotage.submit.resume.terms import ResumeOptions
from pilotage.submit.submission import submit

T = TypeVar("T")
Process = subprocess.Popen[bytes]

PATIENCE = 60.0
"""Seconds after which a wait means "stuck". Long, so that a loaded machine is not taken for that."""
SHORT_LEASE = 4.0
UNTIL_RELEASED = "until [ -e released ]; do sleep 0.1; done"
"""A payload that runs until `Site.release_jobs`."""
FOR_EVER = "sleep 3600"
STALLS_ONCE = f'[ "$PILOTAGE_ATTEMPT" != 1 ] || exec {FOR_EVER}'
"""A payload whose first attempt never ends."""

_JOBS_IN_TIMELINE = 4
_NO_FAULTS = PilotFaults()


class TimelineEntry(msgspec.Struct, frozen=True):
    """Something that happened, and how long after the scenario began."""

    seconds: float
    text: str


class Site:
    """Starts a scenario's processes, submits its jobs, waits for what it expects, and keeps its timeline."""

    def __init__(self, folder: Path, ancestor: int) -> None:
        """`ancestor` is the process that adopts this site's orphans. Nothing outside it is ever signalled."""
        self.folder, self.scratch, self._ancestor = folder, folder / "scratch", ancestor
        self.scratch.mkdir()
        self.client = Client(folder / "state", Settings(host=LOOPBACK, request_timeout=PATIENCE))
        self.state = self.client.folder
        # The operator's own settings, state folder and allocation must not reach a scenario.
        self.environ = {
            name: value for name, value in os.environ.items() if not name.startswith(("PILOTAGE_", "SLURM"))
        } | {"PILOTAGE_DIR": str(self.state.path), "PILOTAGE_CONFIG_HOST": LOOPBACK}
        self.acknowledged: set[int] = set()
        self.recovery_seconds: float | None = None
        self._began = self._fault_at = time.time()
        self._notes: list[tuple[float, str]] = []
        self._logs: dict[int, Path] = {}

    # Processes.

    def _start(self, module: str, words: Iterable[object], env: Mapping[str, str] | None) -> Process:
        path = self.folder / f"process-{len(self._logs)}.log"
        with path.open("ab") as log:
            process = subprocess.Popen(
                [*python_module(module), *map(str, words)],
                cwd=self.folder,
                env={**self.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._logs[process.pid] = path
        return process

    def command(self, *words: object, env: Mapping[str, str] | None = None) -> Process:
        return self._start("pilotage.cli", words, env)

    def said(self, process: Process) -> str:
        return self._logs[process.pid].read_text(errors="replace").strip()

    def exit_code(self, process: Process, what: str) -> int:
        self.until(lambda: process.poll() is not None, f"{what} to end")
        return process.returncode

    def expect_exit(self, process: Process, code: int, what: str) -> None:
        found = self.exit_code(process, what)
        expect(found == code, f"{what} exited with {found}, not {code}: {self.said(process)}")

    def matcher(self, pilot_timeout: float = 30) -> Process:
        process = self.command("matcher", "start", "--pilot-timeout", f"{pilot_timeout}s", "--port", 0)
        return self._await_start(process, "the matcher", lambda: self.is_owner(process))

    def is_owner(self, matcher: Process) -> bool:
        owner = read_owner(self.state)
        return owner is not None and owner.process.pid == matcher.pid

    def launch_pilot(
        self,
        name: str,
        cpus: int = 1,
        *,
        faults: PilotFaults = _NO_FAULTS,
        via: MessageProxy | None = None,
        env: Mapping[str, str] | None = None,
        **more: Any,
    ) -> Process:
        """`more` are settings. Each pilot has its own name as a tag."""
        usual = Settings(mem=2**30, gpus=0, grace=0.5, pin=False, scratch=os.fsencode(self.scratch))
        settings = msgspec.structs.replace(usual, name=name, cpus=cpus * WHOLE, tags=(name,), **more)
        order = os.fsencode((via.folder if via else self.state).path), settings, faults
        return self._start("pilotage.harness.pilot_main", [msgspec.json.encode(order).decode()], env)

    def pilot(self, name: str, cpus: int = 1, **options: Any) -> Process:
        """As `launch_pilot`, but returns once it has joined. On an empty site it starts a matcher first."""
        if not self._logs:
            self.matcher()
        process = self.launch_pilot(name, cpus, **options)
        return self._await_start(
            process, f"pilot {name}", lambda: any(pilot.pid == process.pid for pilot in self.client.pilots())
        )

    def _await_start(self, process: Process, what: str, is_up: Callable[[], bool]) -> Process:
        self.until(lambda: process.poll() is not None or is_up(), f"{what} to start")
        expect(process.poll() is None, f"{what} did not start: {self.said(process)}")
        return process

    def proxy(self) -> MessageProxy:
        access = self.state.read_access()
        assert access is not None, "start the matcher first"
        return MessageProxy(self.state, access, self.folder / "proxied")

    def run(self, lines: Sequence[str], *flags: object, env: Mapping[str, str] | None = None) -> Process:
        """Start `pilotage run` on a task list, and return once its jobs are queued."""
        first = len(self.acknowledged) + 1
        tasks = self.folder / f"tasks-{first}.txt"
        tasks.write_text("".join(f"{RECORD_LAUNCH}{line}\n" for line in lines))
        process = self.command("run", tasks, "--scratch", self.scratch, "--grace", "0.5s", *flags, env=env)
        self.until(lambda: sum(self.client.status().jobs.values()) >= first, "the run to queue its jobs")
        self.acknowledged.update(range(first, first + len(lines)))
        return process

    def processes(self) -> list[int]:
        return [pid for pid in live_descendants(self._ancestor) if pid != os.getpid()]

    def signal(self, pids: Iterable[int], number: signal.Signals) -> None:
        tree.send([pid for pid in pids if descends_from(pid, self._ancestor)], number)

    def kill(self, process: Process) -> None:
        process.kill()
        process.wait()

    # Jobs.

    def options(self, **values: object) -> JobOptions:
        return job_options({"cwd": os.fsencode(self.folder), **values}, self.client.settings)

    def submit_work(self, work: Work, channel: Channel | None = None) -> list[int]:
        environ = {os.fsencode(name): os.fsencode(value) for name, value in self.environ.items()}
        channel = channel or self.client.channel
        with channel.session(create=True):
            spans = submit(channel, work, ResumeOptions(environ)).ids.spans()
        ids = [job for span in spans for job in range(*span)]
        self.acknowledged.update(ids)
        return ids

    def submit_many(self, count: int, line: str = ":", **options: object) -> list[int]:
        return self.submit_work(array_work(f"1-{count}", RECORD_LAUNCH + line, self.options(**options)))

    def submit(self, line: str = ":", fault: JobFault | None = None, **options: object) -> int:
        env = None if fault is None else {FAULT_VARIABLE: fault.value}
        return self.submit_many(1, line, env=env, **options)[0]

    def release_jobs(self) -> None:
        (self.folder / "released").touch()

    def read_numbers(self, name: str) -> list[int]:
        """Returns what payloads have written to that file so far."""
        path = self.folder / name
        return list(map(int, path.read_text().split())) if path.exists() else []

    def launches(self, job: int) -> list[PayloadLaunch]:
        return [launch for launch in audit.read_launches(self.folder) if launch.job == job]

    def outcomes(self, job: int) -> list[str | None]:
        """Leaves out attempts that were handed back unstarted, which cost nothing."""
        return [each.outcome for each in self.client.job(job).attempts if each.outcome != "returned"]

    def pilot_record(self, name: str) -> PilotRecord:
        return [pilot for pilot in self.client.pilots() if pilot.name == name][-1]

    # Waiting and checking.

    def until(self, condition: Callable[[], T | None], what: str, patience: float = PATIENCE) -> T:
        waited, pause = 0.0, 0.01
        while True:
            turn = time.monotonic()
            if value := condition():
                return value
            expect(waited < patience, f"gave up waiting for {what}")
            time.sleep(pause := min(pause * 1.3, 0.1))
            waited += min(time.monotonic() - turn, 1.0)  # Time for which we were suspended does not count.

    def running(self, job: int) -> PayloadLaunch:
        """Returns once the payload runs and the matcher knows it."""
        self.until(
            lambda: self.launches(job) and self.client.job(job).state == "Running", f"job {job} to start"
        )
        return self.launches(job)[-1]

    def ends(self, job: int, state: str, *outcomes: str) -> JobRecord:
        """Wait until it is final, and expect that state, and those outcomes if any are given."""

        def concluded() -> JobRecord | None:
            record = self.client.job(job)
            is_over = record.state in FINAL_LABELS and all(each.ended_at for each in record.attempts)
            return record if is_over else None

        try:
            record = self.until(concluded, f"job {job} to be {state}")
        except BrokenPromise as error:
            raise BrokenPromise(f"{error}. {self.client.why(job)}") from None
        expect(record.state == state, f"job {job} is {record.state}, not {state}: {record.reason}")
        found = self.outcomes(job)
        expect(not outcomes or found == list(outcomes), f"job {job} had attempts {found}, not {[*outcomes]}")
        return record

    def all_end(self, jobs: Iterable[int], state: str, *outcomes: str) -> list[JobRecord]:
        return [self.ends(job, state, *outcomes) for job in jobs]

    def ran_once(self, *jobs: int) -> None:
        for job in jobs:
            self.ends(job, "Done", "succeeded")
            count = len(self.launches(job))
            expect(count == 1, f"job {job} was launched {count} times")

    def pilot_becomes(self, name: str, state: str) -> PilotRecord:
        self.until(lambda: self.pilot_record(name).state == state, f"pilot {name} to be {state}")
        record = self.pilot_record(name)
        self.note(f"pilot {name} is {state}" + (f": {record.reason}" if record.reason else ""))
        return record

    def audit(self) -> None:
        audit.audit(self.acknowledged, self.client.jobs(), audit.read_launches(self.folder))

    # The timeline.

    def note(self, text: str, at: float | None = None) -> None:
        self._notes.append((at or time.time(), text))

    def fault(self, text: str, at: float | None = None) -> None:
        self._fault_at = at or time.time()
        self.note(f"FAULT: {text}", self._fault_at)

    def await_job_fault(self, text: str) -> None:
        """Wait for a job's `JobFault` to happen."""
        path = self.folder / "fault-time"
        self.fault(text, float(self.until(lambda: path.exists() and path.read_text(), "the fault to happen")))
        path.unlink()

    def recovered(self, at: float | None = None) -> None:
        """Of several faults, the slowest recovery counts."""
        self.recovery_seconds = max((at or time.time()) - self._fault_at, self.recovery_seconds or 0.0)

    def timeline(self) -> list[TimelineEntry]:
        events = list(self._notes)
        with suppress(Exception), self.client.channel.patience.until(lambda silence: silence > 3):
            for job in sorted(self.acknowledged)[:_JOBS_IN_TIMELINE]:  # A broken site may not answer.
                events += _history(self.client.job(job))
        events.sort(key=lambda event: event[0])
        return [TimelineEntry(round(at - self._began, 3), printable(text)) for at, text in events]


def _history(job: JobRecord) -> Iterator[tuple[float, str]]:
    """What the matcher has on record, with the time of day of each step."""
    for attempt in job.attempts:
        yield attempt.matched_at, f"job {job.id} Matched to {attempt.pilot} (attempt {attempt.number})"
        if attempt.started_at is not None:
            yield attempt.started_at, f"job {job.id} Running"
        if attempt.ended_at is not None:
            state = job.state if attempt is job.attempts[-1] else "Waiting"
            reason = f": {attempt.reason}" if attempt.reason else ""
            yield attempt.ended_at, f"job {job.id} {state}, its attempt {attempt.outcome}{reason}"
