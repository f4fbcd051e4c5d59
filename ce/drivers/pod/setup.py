"""A pod's setup line. It runs on the node first, and the containers get the variables that it exports."""

from collections.abc import Callable

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers import shell
from pilotage.ce.verdict import Exit
from pilotage.core.bash.quoting import quoted

# The shell's own, and those that name the node's programs and libraries.
_NOT_PASSED = frozenset(b"_ PWD OLDPWD SHLVL PATH LD_LIBRARY_PATH LD_PRELOAD".split())


def run_setup(attempt: Attempt, then: Callable[[dict[bytes, bytes]], object]) -> None:
    """Calls `then` with the variables that have changed, unless the setup fails the job."""
    path = attempt.scratch.write_private(b"variables", b"")

    def ended(exit: Exit) -> None:
        attempt.payloads.remove(pid)
        with open(path, "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")[:-1]]
        if exit.code or not entries:  # With none, it has called `exit` or `exec`.
            part = "its setup" if exit.code else "its setup left the shell"
            attempt.conclude(Exit(exit.code or 1, exit.signal, part))
        elif not attempt.is_over:
            changed = ((name, value) for name, _, value in entries if attempt.env.get(name) != value)
            then({name: value for name, value in changed if name not in _NOT_PASSED})

    script = shell.after_setup(attempt.job.setup, b"exec /usr/bin/env -0 >|" + quoted(path))
    words = shell.bash_words(script, attempt.job.pipefail, attempt.scratch)
    attempt.payloads.append(pid := attempt.spawn(shell.find_bash(), words, attempt.env, ended))
    attempt.mark_started()
