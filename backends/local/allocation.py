"""The whole of this machine: for good, or for the walltime of a local fleet."""

import os
from collections.abc import Mapping, Sequence

from pilotage.backends.commands import start_step
from pilotage.backends.interface import Allocation, LaunchedStep, Launcher, NodeShare

ID_VARIABLE = "PILOTAGE_ALLOCATION"
NAME_VARIABLE = "PILOTAGE_ALLOCATION_NAME"
END_VARIABLE = "PILOTAGE_ALLOCATION_END"
VARIABLES = ("HOSTNAME", ID_VARIABLE, NAME_VARIABLE, END_VARIABLE)
KILL_WAIT = 30.0


class LocalAllocation(Allocation):
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ, end = environ, environ.get(END_VARIABLE, "")
        self.id, self.restarts = environ.get(ID_VARIABLE), 0
        self.stated_end = float(end) if end.isdecimal() else None

    def share(self) -> NodeShare:
        return NodeShare(self.id, os.uname().nodename)

    def kill_wait(self) -> float | None:
        return KILL_WAIT

    def job_variables(self, cpus: int, mem_bytes: int | None, gpus: int) -> dict[str, str]:
        return {name: self._environ[name] for name in VARIABLES if name in self._environ}

    def launcher(self) -> Launcher:
        return LocalLauncher(self.share().name, self._environ)


class LocalLauncher(Launcher):
    """Starts a process on this machine, which is known as `node`."""

    def __init__(self, node: str, environ: Mapping[str, str]) -> None:
        self.nodes, self._environ = {node: len(os.sched_getaffinity(0))}, environ

    def start(self, nodes: Sequence[str], argv: Sequence[str], name: str, piped: bool) -> LaunchedStep:
        return start_step(name, nodes, argv, self._environ, piped)

    def terminate(self, steps: Sequence[LaunchedStep]) -> list[LaunchedStep]:
        for step in steps:
            step.process.terminate()
        return []

    def has_ended(self, step: LaunchedStep) -> bool:
        return step.process.poll() is not None
