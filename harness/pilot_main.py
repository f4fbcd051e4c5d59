"""A real pilot, with the harness's inner CE."""

import os
import sys
import time
from pathlib import Path

import msgspec

from pilotage.agent.job_agent import JobAgent
from pilotage.agent.main import run_pilot
from pilotage.core.errors import PilotageError
from pilotage.core.model.settings import Settings
from pilotage.harness.faults import FaultyCE, PilotFaults, shift_clock


def _leaving_results_unread(while_exists: str) -> type[JobAgent]:
    class UnreadResults(JobAgent):
        """The original bug: the pool said that it had accepted the job, and nobody asked again."""

        def collect_results(self, now: float) -> None:
            if not os.path.exists(while_exists):
                super().collect_results(now)
            elif self.pool.task_results:
                time.sleep(0.02)  # The loop does not rest while a result is waiting.

    return UnreadResults


def main() -> int:
    folder, settings, faults = msgspec.json.decode(sys.argv[1], type=tuple[bytes, Settings, PilotFaults])
    if faults.clock_error:
        shift_clock(faults.clock_error)
    agent_class = _leaving_results_unread(faults.unread_while) if faults.unread_while else JobAgent
    try:
        return run_pilot(Path(os.fsdecode(folder)), settings, inner=FaultyCE(faults), agent_class=agent_class)
    except PilotageError as error:
        print(f"pilotage: {error}", file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
