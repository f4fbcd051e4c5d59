"""Finding out that a step has ended. The exit of its srun does not show that: the tasks can outlive it."""

import threading
import time
from collections.abc import Sequence

from pilotage.backends.slurm.queries import step_has_ended

_SOONEST, _LATEST = 0.2, 30.0


class StepEnd:
    """Slurm can take long to answer, so each question is asked from a thread that only waits for it."""

    def __init__(self, job_id: str, name: str, nodes: Sequence[str]) -> None:
        self.job_id, self.name, self._nodes = job_id, name, nodes
        self._ended_at: float | None = None
        self._first_asked: float | None = None
        self._next_question = 0.0

    def ended_for(self) -> float | None:
        """Seconds since Slurm said so. Until then, calls ask it, and ever less often."""
        now = time.monotonic()
        if self._ended_at is not None:
            return now - self._ended_at
        if now >= self._next_question:
            self._first_asked, self._next_question = self._first_asked or now, float("inf")
            pause = min(max((now - self._first_asked) / 4, _SOONEST), _LATEST)
            threading.Thread(target=self._ask, args=(pause,), name="slurm", daemon=True).start()
        return None

    def _ask(self, pause: float) -> None:
        try:
            if step_has_ended(self.job_id, self.name, self._nodes):
                self._ended_at = time.monotonic()
        finally:
            self._next_question = time.monotonic() + pause
