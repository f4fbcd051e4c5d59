"""The default inner CE, which picks a process, a container or a pod for each job."""

from pilotage.ce.attempt import Attempt
from pilotage.ce.process import launch_process
from pilotage.core.results import Result


class StandardCE:
    def launch(self, attempt: Attempt) -> None:
        if attempt.job.command == ():
            attempt.mark_started()
        else:
            launch_process(attempt)

    def finish(self, attempt: Attempt, result: Result) -> None:
        """The worker itself removes all that these payloads leave."""
