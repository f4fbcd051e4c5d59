"""A client's way to a state folder: through its matcher if it has one, else straight from the store."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
from msgspec import structs

from pilotage.connection.folder_watch import FolderCall, FolderView, look_at
from pilotage.connection.silence import Silence, SilenceError
from pilotage.core.errors import (
    FolderOwnedError,
    FolderUnavailableError,
    InputError,
    OutcomeUnknownError,
    PilotageError,
    StoreError,
    UnreachableError,
    error_named,
)
from pilotage.core.model.settings import Settings
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import requests, wire
from pilotage.core.protocol.messages import Pause, Refusal
from pilotage.core.protocol.requests import Answer, AnyRequest, Attach, Call
from pilotage.core.units import format_duration
from pilotage.store.folder import Access, StateFolder, load_json
from pilotage.store.ownership import Claim

if TYPE_CHECKING:
    from pilotage.connection.launching import MatcherProcess
    from pilotage.store.queries.reading import StoreReader

__all__ = ["Channel", "SilenceError"]

T = TypeVar("T")
_SHORT_WAIT = 3.0
_ASK_AGAIN = 5.0
_TURN = 0.25
_NOTICE_SECONDS = 10.0
_RIVAL_SECONDS = 30.0
_ANSWERS = wire.Decoder[Answer | Refusal | Pause](Answer | Refusal | Pause)


class _MatcherGone(Exception):
    pass


class Channel:
    def __init__(self, folder: StateFolder, settings: Settings) -> None:
        self.folder, self.settings = folder, settings
        self.answered_live = False
        self.gives_up: Callable[[float], bool] | None = None
        """Given the seconds of silence, decides in place of `request_timeout`."""
        self.on_notice: Callable[[str], None] | None = None
        """Hears why an answer is long in coming."""
        self.view = FolderView(None, None, None, False)
        """The folder as it was last seen."""
        self._silence = Silence()
        self._look: FolderCall[FolderView] | None = None
        self._link: wire.Link | None = None
        self._access: Access | None = None
        self._calls = 0
        self._session: Attach | None = None
        self._store: str | None = None
        """The one that the session began with. In any other, its job IDs would mean other jobs."""
        self._started: MatcherProcess | None = None
        self._reader: StoreReader | None = None
        self._unreached: tuple[Claim, float] | None = None
        """A matcher that cannot be reached, and when to let a new one try for its place."""

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
        self._link = self._access = None

    @property
    def obstacle(self) -> str | None:
        """The trouble with the folder that holds up the answer which is awaited now."""
        return self._silence.obstacle

    def look(self) -> FolderView:
        self.view = self.on_folder(partial(look_at, self.folder))
        return self.view

    def may_have_matcher(self) -> bool:
        return self._reaches_matcher() or self.view.claim is not None

    def require_matcher(self) -> None:
        if not self.may_have_matcher():
            raise UnreachableError(f"no matcher is running on {self.folder}")

    def has_store(self) -> bool:
        return self._reaches_matcher() or self.view.has_store

    def on_folder(self, step: Callable[[], T]) -> T:
        """Waits for a folder that hangs or fails as for a matcher that does not answer."""
        call, self._silence = FolderCall(self.folder, step), Silence()
        while not call.wait(_TURN):
            self._count_silence(call.obstacle)
        return call.result()

    def read(self, query: requests.Query, kind: type[T]) -> T:
        with suppress(_MatcherGone):
            if self._session is not None or self._reaches_matcher():
                return self._exchange(query, kind, needs_owner=self._session is None)
            if (claim := self.view.claim) and claim.alive:
                return self._exchange(query, kind, needs_owner=True)
            # One on another host may be dead. Once it has been tried, its link will show if it is back.
            if claim and (self.answered_live or self._access is None or self._access != self.view.access):
                return self._exchange(query, kind, needs_owner=True, briefly=True)
        try:
            return cast(T, self._read_store(query))
        except _MatcherGone:
            return self.read(query, kind)

    def status(self) -> requests.StatusAnswer:
        """From the summary file, if the matcher does not answer soon."""
        try:
            with self.patience(lambda silence: silence > _SHORT_WAIT):
                return self.read(requests.GetStatus(), requests.StatusAnswer)
        except SilenceError as error:
            if self.view.claim is None and self._access is None:  # It is the folder that is slow.
                return self.read(requests.GetStatus(), requests.StatusAnswer)
            summary = self.on_folder(partial(load_json, self.folder.summary, requests.StatusAnswer))
            if summary is None:
                raise
            self.answered_live = False
            return structs.replace(summary, trouble=str(error))

    def call(self, request: AnyRequest, kind: type[T]) -> T:
        """Asks again whenever the matcher changes. Within a session, starts one if there is none.

        A lasting change that was sent may be stored at any time. So from then on this waits for as long as
        there may be a matcher, and any error but `OutcomeUnknownError` means that nothing was changed.
        """
        return self._exchange(request, kind, needs_owner=False)

    def ask_to_leave(self, request: AnyRequest, kind: type[T]) -> T | None:
        """None if the matcher is gone: an answer can be lost with the connection that it came on."""
        with suppress(_MatcherGone):
            return self._exchange(request, kind, needs_owner=True)
        return None

    @contextmanager
    def patience(self, gives_up: Callable[[float], bool]) -> Iterator[None]:
        before, self.gives_up = self.gives_up, gives_up
        try:
            yield
        finally:
            self.gives_up = before

    @contextmanager
    def through_outages(self, on_notice: Callable[[str], None] | None) -> Iterator[None]:
        """For a command that is there to wait: it does so for as long as the folder is at fault."""
        before, self.on_notice = self.on_notice, on_notice or self.on_notice
        try:
            with self.patience(lambda silence: silence > self.settings.request_timeout and not self.obstacle):
                yield
        finally:
            self.on_notice = before

    @contextmanager
    def session(self, *, create: bool = False, run: str | None = None) -> Iterator[Attach]:
        """While it lasts there is a matcher, started here if need be. `run` is what its pilots know it by."""
        if self._session is not None:
            yield self._session
            return
        if not create and not self.has_store():
            raise InputError(f"nothing has been submitted to {self.folder}")
        allocation = os.environ.get("SLURM_JOB_ID")
        name = run or os.urandom(8).hex()
        self._session = session = Attach(name, ProcessIdentity.own(), allocation, run is not None)
        if session.is_run:
            self.close()  # Only a look at the folder shows whether this matcher serves pilots.
        try:
            self.attach()
            self._store = self._access.store if self._access else None
            yield session
        finally:
            self._session = self._store = self._unreached = None
            self._detach(session)

    def attach(self, **news: Any) -> requests.AttachAnswer:
        assert self._session is not None
        return self.call(structs.replace(self._session, **news), requests.AttachAnswer)

    def await_departure(self, process: ProcessIdentity, seconds: float) -> bool:
        """Whether that matcher let go of the folder in time."""
        deadline = time.monotonic() + seconds
        while (claim := self.look().claim) and claim.owner and claim.owner.process == process:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        self.close()
        return True

    def describe_silence(self, silence: float) -> str:
        if self.obstacle:
            return f"no answer for {format_duration(silence)}: {self.obstacle}"
        claim, access = self.view.claim, self._access or self.view.access
        if claim is None:
            return (
                f"the matcher on {self.folder} is gone, and none took its place in {format_duration(silence)}"
            )
        tried = f"tried {', '.join(access.addresses)}" if access else f"cannot read {self.folder.access.name}"
        return f"{claim.owner} has not answered {os.uname().nodename} for {format_duration(silence)}: {tried}"

    def _detach(self, session: Attach) -> None:
        leaves = True
        with suppress(PilotageError, _MatcherGone), self.patience(lambda silence: silence > _SHORT_WAIT):
            leaves = self._exchange(requests.Detach(session.session), bool, needs_owner=True)
            # So that the folder is at rest when the command returns.
            if leaves and (claim := self.view.claim) and claim.owner:
                self.await_departure(claim.owner.process, 10)
        if self._started is not None:
            self._started.reap(2 if leaves else 0)

    def _reaches_matcher(self) -> bool:
        """If not, `view` is fresh. A matcher that is connected is found with no help from the folder."""
        self._silence = Silence()
        while self._link is None or not self._link.is_connected():
            if self._refresh_view():
                return False
            self._count_silence(self._own_trouble())
        return True

    def _read_store(self, query: requests.Query) -> object:
        from pilotage.store.queries.reading import StoreReader

        reader = self._reader = self._reader or StoreReader(self.folder)
        call, before = FolderCall(self.folder, partial(reader.answer, query)), self.view
        self._silence = Silence()
        while not call.wait(_TURN):
            if call.obstacle and self._refresh_view() and self.view.claim not in (None, before.claim):
                raise _MatcherGone  # One has started meanwhile, and may never leave the store at rest.
            self._count_silence(call.obstacle)
        self.answered_live = False
        return call.result()

    def _exchange(self, request: AnyRequest, kind: type[T], needs_owner: bool, briefly: bool = False) -> T:
        self._calls += 1
        token = os.urandom(8) if isinstance(request, requests.Lasting) else b""
        frame = wire.encode(Call(self._calls, request, token))
        sent_on, in_doubt = None, False
        # A connection can break and mend unseen, with the request in it. An `Execute` would act again.
        period = min(_ASK_AGAIN, self.settings.request_timeout / 4)
        silence = self._silence = Silence(
            request.wait if isinstance(request, requests.Watch) else 0.0,
            math.inf if isinstance(request, requests.Execute) else period,
        )
        while True:
            if silence.is_time_to_ask_again():
                sent_on = None
            if sent_on is None and self._link is not None and self._link.send(frame):
                sent_on, in_doubt = self._link, bool(token)
            if sent_on is not None and (body := self._await_answer(sent_on)) is not None:
                self.answered_live = True
                return msgspec.msgpack.decode(body, type=kind)
            try:
                link = self._connect(needs_owner)
                if briefly and link is None and sent_on is None and silence.seconds > _SHORT_WAIT / 2:
                    raise _MatcherGone
                trouble = self._own_trouble()
                self._count_silence(trouble, insist=in_doubt and bool(link or trouble or self.view.claim))
            except PilotageError as error:
                if in_doubt:
                    raise OutcomeUnknownError(
                        f"{error}. The change may have been stored all the same: see `pilotage batches` "
                        "or `pilotage jobs` before you try again"
                    ) from None
                raise
            if link is None or link is not sent_on:
                sent_on = None

    def _count_silence(self, own_trouble: str | None, insist: bool = False) -> None:
        """Count one more turn with no answer, and raise if that is too many."""
        silence = self._silence
        silence.count(own_trouble)
        if self.on_notice and silence.seconds > _NOTICE_SECONDS and not silence.is_told:
            silence.is_told = True
            doubt = " The change was sent and may yet be stored, also if you interrupt this." * insist
            self.on_notice(f"Still waiting: {self.describe_silence(silence.seconds)}.{doubt}")
        if insist:
            return
        if (
            self.gives_up(silence.seconds)
            if self.gives_up
            else silence.seconds > self.settings.request_timeout
        ):
            raise SilenceError(self.describe_silence(silence.seconds))

    def _await_answer(self, link: wire.Link) -> msgspec.Raw | None:
        enough = time.monotonic() + _TURN
        while (frame := link.receive(enough - time.monotonic())) is not None:
            answer = _ANSWERS.decode(frame)
            if isinstance(answer, Pause):
                self._silence.paused(answer.reason)
            elif isinstance(answer, Refusal) and answer.call in (0, self._calls):
                raise error_named(answer.kind)(answer.message)
            elif isinstance(answer, Answer) and answer.call == self._calls:
                return answer.body
        return None

    def _refresh_view(self) -> bool:
        """Renew `view`, unless the folder hangs or fails. Then try the matcher's own copy of its address."""
        is_new = self._look is None
        look = self._look = self._look or FolderCall(self.folder, partial(look_at, self.folder))
        if look.wait(_TURN if is_new or self._link is None else 0.02):
            self._look = None
            self.view = look.result()
            return is_new or self._refresh_view()  # One that was waited for in an earlier turn may be old.
        if look.obstacle and self._link is None:
            from pilotage.store.access_copy import find_access

            if (access := find_access(self.folder)) and self._store in (None, access.store):
                self._open_link(access)
        return False

    def _own_trouble(self) -> str | None:
        return self._look.obstacle if self._look else None

    def _connect(self, needs_owner: bool) -> wire.Link | None:
        """The link if it is up, after a short wait. One that was ever down is a new object."""
        if self._refresh_view() and not self._follow_folder(needs_owner):
            self.close()
            time.sleep(0.02)
        if self._access and self._link and self.answered_live and not self._link.is_connected():
            self._open_link(self._access)
        return self._link if self._link is not None and self._link.is_connected(0.05) else None

    def _follow_folder(self, needs_owner: bool) -> bool:
        """Link to the matcher that `view` shows, or start one. False if there is none to link to."""
        view, session = self.view, self._session
        if view.claim is None and needs_owner:
            raise _MatcherGone
        is_replaced = view.access is not None and self._store not in (None, view.access.store)
        if is_replaced or (self._store is not None and not view.has_store):
            raise StoreError(f"the state folder {self.folder} was removed or replaced, and its jobs with it")
        if session is not None and (view.claim is None or self._has_stayed_away(view.claim)):
            self._start_matcher(session)
            if not self._refresh_view():
                return False
            view = self.view
        if view.claim is None or view.access is None or view.owner != view.claim.owner:
            return False
        # A command's matcher serves no pilots, and is about to leave.
        if session is not None and session.is_run and view.owner and view.owner.purpose == "moment":
            return False
        if view.access != self._access:
            self._open_link(view.access)
        return True

    def _open_link(self, access: Access) -> None:
        self.close()
        self.answered_live = False
        self._link, self._access = wire.Link(access.addresses, access.server.public, access.client), access

    def _has_stayed_away(self, claim: Claim) -> bool:
        """Whether it is time to let a new matcher judge if this one is dead."""
        if (claim.alive and not self.settings.take_over) or (self._link and self._link.is_connected()):
            self._unreached = None
            return False
        if self._unreached is None or self._unreached[0] != claim:
            self._unreached = claim, time.monotonic() + _SHORT_WAIT
        return time.monotonic() > self._unreached[1]

    def _start_matcher(self, session: Attach) -> None:
        from pilotage.connection.launching import MatcherProcess

        rival, began = self.view.claim, time.monotonic()
        self._started = MatcherProcess(
            self.folder, self.settings, "run" if session.is_run else "moment", session
        )
        try:
            self._started.wait_until_up()
        except FolderUnavailableError as error:
            self._silence.seconds += time.monotonic() - began  # It has spent that time on retries.
            self._silence.paused(str(error))
        except FolderOwnedError:
            # With no rival in sight, another command was quicker, and its matcher serves as well.
            if rival is not None and self._refresh_view() and self.view.claim == rival:
                if self._store is None:
                    raise
                self._unreached = rival, time.monotonic() + _RIVAL_SECONDS
