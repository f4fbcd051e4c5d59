"""Pilotage runs many jobs inside a few batch allocations.

The names in `__all__` are the public surface. Each is imported at first use, so that a worker or a
status call loads only what it needs.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pilotage.client import Client
    from pilotage.core.errors import CallError, InputError, JobError, PilotageError
    from pilotage.executor.executor import Executor
    from pilotage.handles import Batch, Job
    from pilotage.records import JobRecord

__version__ = "0.1.0"

_HOMES = {
    "Batch": "pilotage.handles",
    "CallError": "pilotage.core.errors",
    "Client": "pilotage.client",
    "Executor": "pilotage.executor.executor",
    "InputError": "pilotage.core.errors",
    "Job": "pilotage.handles",
    "JobError": "pilotage.core.errors",
    "JobRecord": "pilotage.records",
    "PilotageError": "pilotage.core.errors",
}
__all__ = [
    "Batch",
    "CallError",
    "Client",
    "Executor",
    "InputError",
    "Job",
    "JobError",
    "JobRecord",
    "PilotageError",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pilotage' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
