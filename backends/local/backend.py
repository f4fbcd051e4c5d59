"""The backend that is used where no batch system applies."""

from collections.abc import Mapping

from pilotage.backends.interface import LIMITS, Backend, BackendCheck, Scheduler
from pilotage.backends.local.allocation import VARIABLES, LocalAllocation


class LocalBackend:
    title = "this machine"

    def allocation(self, environ: Mapping[str, str]) -> LocalAllocation:
        return LocalAllocation(environ)

    def scheduler(self) -> Scheduler:
        from pilotage.backends.local.scheduler import LocalScheduler

        return LocalScheduler()

    def mpi_starter(self, name: str) -> None:
        return None

    def is_over(self, allocation_id: str, restarts: int) -> bool:
        """It may be another machine's, and there is nobody to ask about that."""
        return False

    def describes_node(self, variable: str) -> bool:
        return variable in VARIABLES

    def propagated_limits(self, environ: Mapping[str, str]) -> frozenset[str]:
        return LIMITS

    def has_cluster(self) -> bool:
        return False

    def examine(self, grace: float | None) -> list[BackendCheck]:
        return []


BACKEND: Backend = LocalBackend()
