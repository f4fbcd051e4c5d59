"""A payload that is a plain process on the pilot's node."""

from contextlib import suppress

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers import shell
from pilotage.ce.errors import LaunchError
from pilotage.ce.processes.spawn import find_program


def launch_process(attempt: Attempt) -> None:
    attempt.payloads.append(_spawn(attempt))
    attempt.mark_started()


def _spawn(attempt: Attempt) -> int:
    job, env = attempt.job, attempt.env
    if job.setup is None:
        if not isinstance(job.command, bytes):
            return attempt.spawn(find_program(job.command[0], env), job.command, env, attempt.conclude)
        if direct := shell.without_bash(job.command, env):
            with suppress(LaunchError):  # Bash knows what to do and to say then.
                return attempt.spawn(*direct, attempt.conclude)
    words = shell.bash_words(shell.script_of(job), job.pipefail, attempt.scratch)
    return attempt.spawn(shell.find_bash(), words, env, attempt.conclude)
