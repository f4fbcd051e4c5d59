"""Running a batch system's commands, each within a deadline."""

from collections.abc import Callable, Mapping, Sequence

from pilotage.backends.interface import BackendError, BackendRefusal

DEADLINE_SECONDS = 20.0
_kills: set[Callable[[], None]] = set()


class CommandFailed(BackendRefusal):
    """A command failed by itself, as opposed to hanging or being killed."""

    def __init__(self, message: str, said: str, stdout: str = "") -> None:
        super().__init__(message)
        self.said, self.stdout = said, stdout


def run_with_deadline(
    argv: Sequence[str], environ: Mapping[str, str], stdin: bytes = b"", cwd: bytes | None = None
) -> tuple[str, str]:
    """Returns its stdout and stderr."""
    import subprocess  # Slow to import, and most processes never run such a command.

    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(argv, env=environ, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        problem = f"cannot run {argv[0]}: {error.strerror}"
        raise CommandFailed(problem, "") from None
    with process:
        _kills.add(process.kill)
        try:
            outputs = process.communicate(stdin, timeout=DEADLINE_SECONDS)
        except subprocess.TimeoutExpired:
            raise BackendError(f"{argv[0]} did not answer within {DEADLINE_SECONDS:g} s") from None
        finally:
            process.kill()
            _kills.discard(process.kill)
    stdout, stderr = (output.decode(errors="replace") for output in outputs)
    said = "; ".join(stderr.strip().splitlines())
    if process.returncode > 0:
        raise CommandFailed(f"{argv[0]} exited with {process.returncode}: {said}", said, stdout)
    if process.returncode:
        raise BackendError(f"{argv[0]} was killed by signal {-process.returncode}")
    return stdout, stderr


def abandon_commands() -> None:
    """End the commands that other threads still wait for, so that none outlives this process."""
    for kill in list(_kills):
        kill()
