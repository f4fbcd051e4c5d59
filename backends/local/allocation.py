"""The whole of this machine: for good, or for the walltime of a local fleet."""

import os
from collections.abc import Mapping

from pilotage.backends.interface import Launcher, NodeShare

ID_VARIABLE = "PILOTAGE_ALLOCATION"
NAME_VARIABLE = "PILOTAGE_ALLOCATION_NAME"
END_VARIABLE = "PILOTAGE_ALLOCATION_END"
VARIABLES = ("HOSTNAME", ID_VARIABLE, NAME_VARIABLE, END_VARIABLE)
KILL_WAIT = 30.0


class LocalAllocation:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ, end = environ, environ.get(END_VARIABLE, "")
        self.id, self.restarts = environ.get(ID_VARIABLE), 0
        self.stated_end = float(end) if end.isdecimal() else None

    def share(self) -> NodeShare:
        return NodeShare(self.id, os.uname().nodename)

    def gpu_share(self, visible: int) -> slice:
        return slice(None)

    def nodes_left_out(self) -> int:
        return 0

    def end_time(self) -> float | None:
        return self.stated_end

    def kill_wait(self) -> float | None:
        return KILL_WAIT

    def job_variables(self, cpus: int, mem_bytes: int | None, gpus: int) -> dict[str, str]:
        return {name: self._environ[name] for name in VARIABLES if name in self._environ}

    def launcher(self) -> Launcher:
        from pilotage.backends.local.launcher import LocalLauncher

        return LocalLauncher(self.share().name, self._environ)
