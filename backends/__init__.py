"""All knowledge of batch systems. Other folders use only this module and `interface.py`.

To add a batch system, implement `interface.Backend` in a new folder and list that folder in NAMES.
"""

from functools import cache
from importlib import import_module

from pilotage.backends.interface import Backend, Scheduler

NAMES = ("slurm", "local")


def backend_named(name: str) -> Backend:
    backend: Backend = import_module(f"{__name__}.{name}.backend").BACKEND
    return backend


@cache
def scheduler_named(name: str) -> Scheduler:
    return backend_named(name).scheduler()
