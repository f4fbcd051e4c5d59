"""What the handlers of events have in common."""

from pilotage.matcher.scheduling.matching import Matching
from pilotage.matcher.state.lifecycle import Lifecycle


class Handler:
    """Handles one kind of event. All handlers work on the same jobs, queue, pilots and attempts."""

    def __init__(self, matching: Matching, lifecycle: Lifecycle) -> None:
        self._jobs, self._queue, self._pilots = matching.jobs, matching.queue, matching.pilots
        self._matching, self._granting, self._lifecycle = matching, matching.granting, lifecycle
