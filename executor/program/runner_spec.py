"""Divides a call's options and surroundings between the job of its runner and the call itself."""

import os
from multiprocessing import current_process
from typing import NamedTuple

from msgspec import structs

from pilotage.core.payload.python_in_image import image_binds, image_command
from pilotage.core.process.interpreter import python_module
from pilotage.executor.installed import is_installed
from pilotage.executor.program.surroundings import Snapshot
from pilotage.executor.protocol import CallContext
from pilotage.inputs.options.job_options import JobOptions
from pilotage.submit.inheritance import inherited

_RUNNER, _INTERPRETER = "pilotage.executor.runner.main", "pilotage.executor.runner.interpreter"
_LIBRARIES = ("cloudpickle", "msgspec", "setproctitle", "zmq")


class RunnerSpec(NamedTuple):
    """All that a runner's job is made from. Calls with equal ones share their runners."""

    options: JobOptions
    environ: dict[bytes, bytes]

    @property
    def command(self) -> list[str]:
        return self._python(_RUNNER)

    @property
    def interpreter(self) -> list[str]:
        return self._python(_INTERPRETER)

    def _python(self, module: str) -> list[str]:
        return python_module(module) if self.options.image is None else image_command(module, _LIBRARIES)


def spec_and_context(options: JobOptions, first: Snapshot, now: Snapshot) -> tuple[RunnerSpec, CallContext]:
    """The runner that a call needs, and what its interpreter must apply before the call.

    Runners start with the environment of `first`, and later changes go in the context, so that they need no
    new runners. A setup or an image takes effect when the runner starts, so there they go in the spec.
    """
    entries = [entry for entry in now.path if isinstance(entry, str)]
    if options.image is not None:
        entries = [entry for entry in entries if not is_installed(entry)]
    path = [os.path.join(now.folder, os.fsencode(entry)) for entry in entries]
    levels = {"": now.root_level, **now.log_levels}
    context = CallContext(None, {}, path, levels, bytes(current_process().authkey), now.generation)
    if options.image is not None:
        own_folders = filter(os.path.isdir, map(os.path.normpath, path))
        options = options.updated({"bind": [*image_binds(_LIBRARIES), *own_folders]})
    if options.image is not None or options.setup is not None:
        folder = options.folder if "cwd" in options.given else now.folder
        return RunnerSpec(structs.replace(options, folder=folder), now.environ), context
    if "cwd" not in options.given:
        # The runner starts in a folder that cannot be deleted, or be missing on its node.
        options, context = structs.replace(options, folder=b"/"), structs.replace(context, folder=now.folder)
    before, after = inherited(first.environ), inherited(now.environ)
    changed = {name for name, _ in before.items() ^ after.items()} - dict(options.env).keys() - {b"TMPDIR"}
    variables = {name: after.get(name) for name in changed}
    return RunnerSpec(options, first.environ), structs.replace(context, variables=variables)
