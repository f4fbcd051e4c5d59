"""Finding the state folder's matcher, and following it when it moves."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pilotage.connection.folder_watch import FolderCall, FolderView, look_at
from pilotage.connection.patience import TURN_SECONDS, TimeoutPolicy
from pilotage.connection.session import Session
from pilotage.core.errors import FolderOwnedError, FolderUnavailableError
from pilotage.core.protocol import wire
from pilotage.core.units import format_duration
from pilotage.store.folder import Access, StateFolder

T = TypeVar("T")


class MatcherGone(Exception):
    """The matcher that a request was meant for no longer holds the folder."""


class Connector:
    """Keeps a link to whichever matcher the state folder names."""

    def __init__(self, folder: StateFolder, request_timeout: float) -> None:
        self._folder = folder
        self.patience = TimeoutPolicy(request_timeout, self.describe_silence)
        self.session: Session | None = None
        self.view = FolderView(None, None, None, False)
        """The folder as it was last seen."""
        self.link: wire.Link | None = None
        self.access: Access | None = None
        """The addresses and keys of `link`."""
        self.answered_live = False
        """Whether the last answer came from the matcher at the end of `link`."""
        self._look: FolderCall[FolderView] | None = None

    @property
    def folder_trouble(self) -> str | None:
        return self._look.obstacle if self._look else None

    def close(self) -> None:
        if self.link is not None:
            self.link.close()
        self.link = self.access = None

    def is_connected(self) -> bool:
        """If not, `view` is fresh. A matcher that is connected is found with no help from the folder."""
        self.patience.begin()
        while self.link is None or not self.link.is_connected():
            if self.refresh_view():
                return False
            self.patience.count(self.folder_trouble)
        return True

    def on_folder(self, step: Callable[[], T]) -> T:
        """Waits for a folder that hangs or fails as for a matcher that does not answer."""
        call = FolderCall(self._folder, step)
        self.patience.begin()
        while not call.wait(TURN_SECONDS):
            self.patience.count(call.obstacle)
        return call.result()

    def refresh_view(self) -> bool:
        """Renew `view`, unless the folder hangs or fails. Then try the matcher's own copy of its address."""
        is_new = self._look is None
        look = self._look = self._look or FolderCall(self._folder, partial(look_at, self._folder))
        if look.wait(TURN_SECONDS if is_new or self.link is None else 0.02):
            self._look = None
            self.view = look.result()
            return is_new or self.refresh_view()  # A look that began in an earlier turn may be out of date.
        if look.obstacle and self.link is None:
            from pilotage.store.access_copy import find_access

            store = self.session.store if self.session else None
            if (access := find_access(self._folder)) and store in (None, access.store):
                self._open_link(access)
        return False

    def connect(self, needs_owner: bool) -> wire.Link | None:
        """The link if it is up, after a short wait. One that was ever down is a new object."""
        if self.refresh_view() and not self._follow_folder(needs_owner):
            self.close()
            time.sleep(0.02)
        if self.access and self.link and self.answered_live and not self.link.is_connected():
            self._open_link(self.access)
        return self.link if self.link is not None and self.link.is_connected(0.05) else None

    def describe_silence(self, seconds: float) -> str:
        folder, silence = self._folder, format_duration(seconds)
        if self.patience.obstacle:
            return f"no answer for {silence}: {self.patience.obstacle}"
        claim, access = self.view.claim, self.access or self.view.access
        if claim is None:
            return f"the matcher on {folder} is gone, and none took its place in {silence}"
        tried = f"tried {', '.join(access.addresses)}" if access else f"cannot read {folder.access.name}"
        return f"{claim.owner} has not answered {os.uname().nodename} for {silence}: {tried}"

    def _follow_folder(self, needs_owner: bool) -> bool:
        """Link to the matcher that `view` shows, or start one. False if there is none to link to."""
        if self.view.claim is None and needs_owner:
            raise MatcherGone
        if session := self.session:
            session.check_store(self.view)
            if session.needs_new_matcher(self.view.claim, bool(self.link and self.link.is_connected())):
                self._start_matcher(session)
                if not self.refresh_view():
                    return False
        view = self.view
        if view.claim is None or view.access is None or view.owner != view.claim.owner:
            return False
        # A matcher that a command started for the moment serves no pilots, and is about to leave.
        if session and session.attach.is_run and view.owner and view.owner.purpose == "moment":
            return False
        if view.access != self.access:
            self._open_link(view.access)
        return True

    def _start_matcher(self, session: Session) -> None:
        rival, began = self.view.claim, time.monotonic()
        try:
            session.start_matcher()
        except FolderUnavailableError as error:
            self.patience.silence.seconds += time.monotonic() - began  # It has spent that time on retries.
            self.patience.silence.paused(str(error))
        except FolderOwnedError:
            # With no rival in sight, another command was quicker, and its matcher serves as well.
            if rival is not None and self.refresh_view() and self.view.claim == rival:
                if session.store is None:
                    raise
                session.defer_to(rival)

    def _open_link(self, access: Access) -> None:
        self.close()
        self.answered_live = False
        self.link, self.access = wire.Link(access.addresses, access.server.public, access.client), access
