"""The default inner CE, which picks a process, a container or a pod for each job."""

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers.process import launch_process
from pilotage.core.results import Result


class StandardCE:
    """Starts each job with the driver that it calls for."""

    def launch(self, attempt: Attempt) -> None:
        job = attempt.job
        # Imported when first needed, so that a pool of plain jobs starts sooner and stays smaller.
        if job.pod is not None:
            from pilotage.ce.drivers.pod.job import PodRun

            PodRun(attempt, job.pod).launch()
        elif job.image is not None:
            from pilotage.ce.drivers.container.job import launch_container

            launch_container(attempt, job.image)
        elif job.command == ():
            attempt.mark_started()
        else:
            launch_process(attempt)

    def finish(self, attempt: Attempt, result: Result) -> None:
        """The worker itself removes all that these payloads leave."""
