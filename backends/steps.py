"""The process behind a step, for launchers to start."""

import subprocess
from collections.abc import Mapping, Sequence

from pilotage.backends.interface import BackendRefusal, LaunchedStep
from pilotage.core.text import some_nodes


def start_step(
    name: str, nodes: Sequence[str], argv: Sequence[str], environ: Mapping[str, str], piped: bool
) -> LaunchedStep:
    stdin = subprocess.PIPE if piped else subprocess.DEVNULL
    try:
        # In a session of its own, since srun answers a signal to our process group, such as Ctrl-C or
        # `scancel --full`, by killing its tasks outright.
        process = subprocess.Popen(
            argv, env=environ, stdin=stdin, stdout=subprocess.DEVNULL, start_new_session=True
        )
    except OSError as error:
        problem = f"cannot run {argv[0]} to start pilots on {some_nodes(nodes)}: {error.strerror}"
        raise BackendRefusal(problem) from None
    return LaunchedStep(name, tuple(nodes), process)
