"""What calls take from the program: its folder, variables, import path, log levels and modules."""

import logging
import os
import sys
import time
from typing import NamedTuple

from pilotage.inputs.options.values import current_folder

_log = logging.getLogger("pilotage")


class Snapshot(NamedTuple):
    """The program's surroundings at one moment."""

    folder: bytes
    environ: dict[bytes, bytes]
    path: list[str]
    root_level: int
    log_levels: dict[str, int]
    generation: int
    """Counts the restarts."""


class _ImportedModule(NamedTuple):
    """A module that an interpreter has imported."""

    file: bytes
    modified: float | None
    spec: object
    """The module's `__spec__` in the program. A reload replaces it."""


class Surroundings:
    """Takes snapshots, and begins a new generation of interpreters when their modules are out of date."""

    def __init__(self) -> None:
        self._generation = 0
        self._imported: dict[str, _ImportedModule] = {}
        self._warned_of: set[str] = set()
        self._levels: dict[str, int] = {}
        self._last = Snapshot(b"", {}, [], 0, {}, -1)

    def snapshot(self) -> Snapshot:
        """The same object for as long as nothing changes."""
        # Going through os.environ itself would cost more than all the rest of a quick call.
        environ = os.environ._data  # type: ignore[attr-defined]
        now = Snapshot(
            current_folder(), environ, sys.path, logging.root.level, self._levels, self._generation
        )
        if now != (last := self._last):
            last = self._last = now._replace(environ=dict(environ), path=list(sys.path))
        return last

    def check_loggers_and_modules(self) -> None:
        """Read the log levels, and look for edited modules. This is too slow to do for every call."""
        loggers = logging.root.manager.loggerDict.copy().items()
        self._levels = {name: level for name, each in loggers if (level := getattr(each, "level", 0))}
        for name, module in self._imported.copy().items():
            if _modified(module.file) == module.modified:
                continue
            # A script may run for hours while its files are edited, and should keep to one version.
            if hasattr(sys, "ps1") or _spec(name) is not module.spec:
                self.restart()
                return
            if name not in self._warned_of:
                self._warned_of.add(name)
                _log.warning(
                    "%s has changed, but calls may run its old code until the executor's restart().",
                    os.fsdecode(module.file),
                )

    def restart(self) -> None:
        self._imported, self._warned_of = {}, set()
        self._generation += 1

    def note_imports(self, files: dict[str, bytes], since: float) -> None:
        """An interpreter imported these modules at some time after `since`.

        It may have either version of a file that was modified since then, so that counts as edited.
        """
        for name, file in files.items():
            if name not in self._imported:
                modified = _modified(file)
                is_in_doubt = modified is not None and since < modified <= time.time()
                self._imported[name] = _ImportedModule(file, 0.0 if is_in_doubt else modified, _spec(name))


def _modified(file: bytes) -> float | None:
    try:
        return os.stat(file).st_mtime
    except OSError:
        return None


def _spec(name: str) -> object:
    return getattr(sys.modules.get(name), "__spec__", None)
