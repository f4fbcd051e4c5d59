"""Processes that run beside a job's payload: its `ready` check, and those of `PoolCE.run_beside`."""

import os

from msgspec import json

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers import shell
from pilotage.ce.errors import LaunchError
from pilotage.ce.messages import Ready, RunBeside
from pilotage.ce.processes.spawn import find_program
from pilotage.ce.verdict import Exit
from pilotage.core.model.states import Outcome
from pilotage.core.text import printable
from pilotage.core.units import format_duration

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_TAIL_BYTES = 4096


class ReadyCheck:
    """Repeats a bash line until it succeeds. Of its output, only the last run's last line is kept."""

    def __init__(self, attempt: Attempt, line: bytes) -> None:
        self._attempt = attempt
        self._script = shell.after_setup(attempt.job.setup, line)
        self._pause = _FIRST_PAUSE
        self._passed = False
        self._output = attempt.scratch.write_private(b"ready", b"")
        self._last_run = "has not ended"
        attempt.after_running(attempt.job.ready_timeout, self._time_out)

    def run(self) -> None:
        attempt = self._attempt
        if attempt.is_over:
            return
        words = [*attempt.enter, *shell.bash_words(self._script, attempt.job.pipefail, attempt.scratch)]
        program = words[0] if attempt.enter else shell.find_bash()
        with open(self._output, "wb") as file:
            output = dict.fromkeys((1, 2), file.fileno())
            attempt.processes.spawn(program, words, attempt.env, output, self._ran)

    def _ran(self, exit: Exit) -> None:
        if exit.code:
            said = self._last_line()
            self._last_run = f"gives {exit.describe()}" + (f": {said}" if said else "")
            self._attempt.loop.call_later(self._pause, self.run)
            self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
        elif not self._attempt.is_over:
            self._passed = True
            self._attempt.worker.tell(Ready())

    def _last_line(self) -> str:
        with open(self._output, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return printable(file.read().strip().rpartition(b"\n")[2], 200)

    def _time_out(self) -> None:
        if not self._passed:
            waited = format_duration(self._attempt.job.ready_timeout)
            self._attempt.end(Outcome.FAILED, f"not ready within {waited}: its check {self._last_run}")


def run_beside(attempt: Attempt, order: RunBeside) -> None:
    if attempt.started_at is None:
        attempt.on_start.append(lambda: run_beside(attempt, order))
    if attempt.started_at is None or attempt.is_over:
        return
    env = {**attempt.env, **order.env}
    if attempt.enter:
        env[b"PILOTAGE_ENTER"] = json.encode([word.decode(errors="replace") for word in attempt.enter])
    try:
        attempt.spawn(find_program(order.argv[0], env), order.argv, env, lambda exit: None)
    except LaunchError as error:
        attempt.capture.add_to_stderr(f"pilotage: {error.reason}\n".encode())
