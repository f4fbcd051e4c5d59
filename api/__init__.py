"""Pilotage runs many jobs inside a few batch allocations.

The names in `__all__` are the public surface. Each is imported at first use, so that a worker or a
status call loads only what it needs.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pilotage.client import Client as Client
    from pilotage.core.errors import InputError as InputError
    from pilotage.core.errors import PilotageError as PilotageError
    from pilotage.records import JobRecord as JobRecord

__version__ = "0.1.0"

_HOMES = {
    "Client": "pilotage.client",
    "InputError": "pilotage.core.errors",
    "JobRecord": "pilotage.records",
    "PilotageError": "pilotage.core.errors",
}
__all__ = ["Client", "InputError", "JobRecord", "PilotageError"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pilotage' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)
