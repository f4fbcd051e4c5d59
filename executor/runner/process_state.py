"""Keeps an interpreter's folder, variables, import path and log levels as the program's were."""

import logging
import os
import sys
import time
from inspect import getattr_static
from multiprocessing import current_process

from pilotage.executor.installed import is_installed
from pilotage.executor.protocol import CallContext


class ProcessState:
    """Only what the program has changed is set, so what the initializer has set stays."""

    def __init__(self, runner_environ: dict[bytes, bytes]) -> None:
        self._runner_environ, self._own_path, self._own_folder = runner_environ, list(sys.path), os.getcwdb()
        self._context = CallContext(None, {}, [], {}, b"", -1)
        self._initializer_folders: dict[bytes | None, bytes] = {}
        """The folder in which the initializer ended, by the folder in which it began."""
        self._modules = set(sys.modules)

    def adopt(self, context: CallContext) -> None:
        before, self._context = self._context, context
        if context == before:
            return
        current_process().authkey = context.authkey
        if context.path != before.path:
            sys.path[:] = dict.fromkeys([*map(os.fsdecode, context.path), *self._own_path])
        for name, _ in before.variables.items() ^ context.variables.items():
            if (value := context.variables.get(name, self._runner_environ.get(name))) is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
            if name == b"TZ":
                time.tzset()
        for logger, _ in before.log_levels.items() ^ context.log_levels.items():
            logging.getLogger(logger).setLevel(context.log_levels.get(logger, logging.NOTSET))
        if context.folder != before.folder:
            os.environb[b"PWD"] = context.folder or self._own_folder

    def enter_folder(self) -> None:
        """This is done before every call, since the last call may have changed the folder."""
        folder = self._context.folder
        os.chdir(self._initializer_folders.get(folder) or folder or self._own_folder)

    def keep_folder(self) -> None:
        """After the initializer: calls will start in the folder to which it has changed."""
        self._initializer_folders[self._context.folder] = os.getcwdb()

    def new_modules(self) -> dict[str, bytes]:
        """The files of the user's own modules that were imported since the last time."""
        if len(sys.modules) == len(self._modules):
            return {}
        modules, known = sys.modules.copy(), self._modules
        self._modules = set(modules)
        # Asking a lazy module for an attribute would load it.
        files = {name: getattr_static(modules[name], "__file__", None) for name in modules.keys() - known}
        return {
            name: os.fsencode(file)
            for name, file in files.items()
            if isinstance(file, str) and not is_installed(file)
        }
