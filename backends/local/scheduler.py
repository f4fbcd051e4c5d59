"""A fleet's allocations on this machine. Each starts at once, and is the processes that carry its ID."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pilotage.backends.interface import BackendRefusal, ListedAllocation, ListedState, Scheduler
from pilotage.backends.local.allocation import END_VARIABLE, ID_VARIABLE, KILL_WAIT, NAME_VARIABLE
from pilotage.core.errors import InputError
from pilotage.core.model.fleets import FleetSpec
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.text import printable

_ENDED_KEPT = 100


class LocalScheduler(Scheduler):
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        """The allocations that have been seen, so that they can be listed after their end."""
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def try_out(self, spec: FleetSpec) -> Resources:
        if spec.nodes > 1 or spec.max_allocations > 1:
            # Two allocations would give out the same CPUs and GPUs.
            raise InputError(
                "a local fleet has one allocation of one node: drop --nodes and --max-allocations"
            )
        if spec.arguments:
            raise InputError("a local fleet takes no arguments after --")
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return Resources(len(os.sched_getaffinity(0)) * WHOLE, memory)

    def submit(self, spec: FleetSpec, nodes: int) -> str:
        allocation_id, end = f"local-{os.urandom(4).hex()}", f"{time.time() + spec.walltime:.0f}"
        marks = {ID_VARIABLE: allocation_id, NAME_VARIABLE: spec.job_name, END_VARIABLE: end}
        limit = ["timeout", f"--kill-after={KILL_WAIT}", str(spec.walltime)]
        try:
            with open(spec.log, "ab") as log:
                child = subprocess.Popen(
                    [*limit, "/bin/bash", "-pc", spec.script],
                    env={os.fsdecode(name): os.fsdecode(text) for name, text in spec.environment.items()}
                    | marks,
                    cwd=spec.cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise BackendRefusal(printable(f"cannot start a local allocation: {error}")) from None
        self._children[allocation_id], self._names[allocation_id] = child, spec.job_name
        return allocation_id

    def list_allocations(self, specs: Sequence[FleetSpec]) -> list[ListedAllocation]:
        running = self._running()
        ended = [item for item in self._names.items() if item[0] not in running][-_ENDED_KEPT:]
        self._names = dict(ended) | running
        states = dict.fromkeys(self._names, ListedState.ENDED) | dict.fromkeys(running, ListedState.RUNNING)
        return [
            ListedAllocation(allocation_id, name, 1, states[allocation_id], "its processes have exited")
            for allocation_id, name in self._names.items()
            if any(name == spec.job_name for spec in specs)
        ]

    def has_stopped(self, spec: FleetSpec, allocation_id: str, nodes: int) -> bool:
        """One that was never seen here may be running on another machine."""
        return allocation_id in self._names and allocation_id not in self._running()

    def cancel(self, spec: FleetSpec, allocation_ids: Sequence[str], only_pending: bool = False) -> None:
        for pid, allocation_id, name in () if only_pending else _marked_processes():
            if name == spec.job_name and (allocation_id in allocation_ids or not allocation_ids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)

    def cancel_command(self, allocation_ids: Sequence[str]) -> str:
        pids = [str(pid) for pid, allocation_id, _ in _marked_processes() if allocation_id in allocation_ids]
        return f"kill {' '.join(pids)}" if pids else "stop their pilots, on the machine where the matcher ran"

    def _running(self) -> dict[str, str]:
        """Names by ID. A child that has only just started may not show its variables yet."""
        self._children = {each: child for each, child in self._children.items() if child.poll() is None}
        marked = {allocation_id: name for _, allocation_id, name in _marked_processes()}
        return marked | {each: self._names[each] for each in self._children}


def _marked_processes() -> Iterator[tuple[int, str, str]]:
    """The pid of each of this user's processes that is in an allocation, and that one's ID and name."""
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError, KeyError):  # It has exited, or is in no allocation.
            if path.stat().st_uid == os.getuid():
                entries = os.fsdecode(path.read_bytes()).split("\0")
                environ = dict(entry.partition("=")[::2] for entry in entries)
                yield int(path.parent.name), environ[ID_VARIABLE], environ[NAME_VARIABLE]
