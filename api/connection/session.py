"""The time during which a command needs a matcher, and starts one if there is none."""

import os
import time
from typing import TYPE_CHECKING

from pilotage.backends import find_allocation
from pilotage.connection.folder_watch import FolderView
from pilotage.core.errors import StoreError
from pilotage.core.model.settings import Settings
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol.requests import Attach
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import Claim, Purpose

if TYPE_CHECKING:
    from pilotage.connection.matcher_process import MatcherProcess

_UNREACHED_SECONDS = 3.0
_RIVAL_SECONDS = 30.0


class Session:
    """Decides when to start a matcher, and starts it. `run` is the name that a run's pilots know it by."""

    def __init__(self, folder: StateFolder, settings: Settings, run: str | None) -> None:
        self._folder, self._settings = folder, settings
        name = run or os.urandom(8).hex()
        self.attach = Attach(name, ProcessIdentity.own(), find_allocation().id, run is not None)
        self.store: str | None = None
        """The store that the session began with. In any other, its job IDs would mean other jobs."""
        self.started: MatcherProcess | None = None
        self._unreached: tuple[Claim, float] | None = None
        """A matcher that cannot be reached, and when to let a new one try for its place."""

    def check_store(self, view: FolderView) -> None:
        is_replaced = view.access is not None and view.access.store != self.store
        if self.store is not None and (is_replaced or not view.has_store):
            raise StoreError(f"the state folder {self._folder} was removed or replaced, and its jobs with it")

    def needs_new_matcher(self, claim: Claim | None, is_connected: bool) -> bool:
        """If the folder's matcher stays out of reach, a new one has to judge whether it is dead."""
        if claim is None:
            return True
        if is_connected or (claim.alive and not self._settings.take_over):
            self._unreached = None
            return False
        if self._unreached is None or self._unreached[0] != claim:
            self._unreached = claim, time.monotonic() + _UNREACHED_SECONDS
        return time.monotonic() > self._unreached[1]

    def start_matcher(self) -> None:
        from pilotage.connection.matcher_process import MatcherProcess

        purpose: Purpose = "run" if self.attach.is_run else "moment"
        self.started = MatcherProcess(self._folder, self._settings, purpose, self.attach)
        self.started.wait_until_up()

    def defer_to(self, rival: Claim) -> None:
        """That matcher has kept the folder, so it is not challenged again for a while."""
        self._unreached = rival, time.monotonic() + _RIVAL_SECONDS
