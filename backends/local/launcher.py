"""Starting a process on this machine."""

import os
from collections.abc import Mapping, Sequence

from pilotage.backends.interface import LaunchedStep
from pilotage.backends.steps import start_step


class LocalLauncher:
    remote_program: str | None = None
    has_gpus = False

    def __init__(self, node: str, environ: Mapping[str, str]) -> None:
        self.nodes, self._environ = {node: len(os.sched_getaffinity(0))}, environ

    def groups(self, nodes: Sequence[str]) -> list[tuple[str, ...]]:
        return [(node,) for node in nodes]

    def start(
        self, nodes: Sequence[str], argv: Sequence[str], name: str, piped: bool = False
    ) -> LaunchedStep:
        return start_step(name, nodes, argv, self._environ, piped)

    def terminate(self, steps: Sequence[LaunchedStep]) -> list[LaunchedStep]:
        for step in steps:
            step.process.terminate()
        return []

    def has_ended(self, step: LaunchedStep) -> bool:
        return step.process.poll() is not None
