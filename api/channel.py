"""A client's way to a state folder: through its matcher if it has one, else straight from the store."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
from msgspec import structs

from pilotage.core import requests, wire
from pilotage.core.errors import (
    FolderOwnedError,
    InputError,
    PilotageError,
    StoreError,
    UnreachableError,
    error_named,
)
from pilotage.core.messages import Refusal
from pilotage.core.processes import ProcessIdentity
from pilotage.core.requests import Answer, AnyRequest, Attach, Call
from pilotage.core.settings import Settings
from pilotage.core.units import format_duration
from pilotage.store.folder import Access, StateFolder, read_json
from pilotage.store.ownership import is_owned, read_owner, shared_lock, unseen_owner

if TYPE_CHECKING:
    from pilotage.launching import MatcherProcess

T = TypeVar("T")
_GLANCE = 3.0
_ASK_AGAIN = 5.0
_ANSWERS = wire.Decoder[Answer | Refusal](Answer | Refusal)


class _MatcherGone(Exception):
    pass


class SilenceError(UnreachableError):
    """A matcher owns the folder, or did, and does not answer."""


class Channel:
    def __init__(self, folder: StateFolder, settings: Settings) -> None:
        self.folder, self.settings = folder, settings
        self.answered_live = False
        self.gives_up: Callable[[float], bool] | None = None
        """Given the seconds of silence, decides in place of `request_timeout`."""
        self._link: wire.Link | None = None
        self._access: Access | None = None
        self._calls = 0
        self._session: Attach | None = None
        self._store: str | None = None
        """The one that the session began with. In any other, its job IDs would mean other jobs."""
        self._started: MatcherProcess | None = None

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
        self._link = self._access = None

    def may_have_matcher(self) -> bool:
        return is_owned(self.folder) or unseen_owner(self.folder) is not None

    def require_matcher(self) -> None:
        if not self.may_have_matcher():
            raise UnreachableError(f"no matcher is running on {self.folder}")

    def read(self, query: requests.Query, kind: type[T]) -> T:
        while True:
            if self._session is not None or is_owned(self.folder):
                with suppress(_MatcherGone):
                    return self._exchange(query, kind, needs_owner=self._session is None)
            elif (self._link is None or self.answered_live) and unseen_owner(self.folder):
                with suppress(SilenceError), self.patience(lambda silence: silence > _GLANCE):
                    return self.call(query, kind)
            with shared_lock(self.folder) as free:
                if free:
                    from pilotage.store.queries import answer_without_matcher

                    self.answered_live = False
                    return cast(T, answer_without_matcher(self.folder, query))

    def status(self) -> requests.StatusAnswer:
        try:
            with self.patience(lambda silence: silence > _GLANCE):
                return self.read(requests.GetStatus(), requests.StatusAnswer)
        except SilenceError as error:
            summary = read_json(self.folder.summary, requests.StatusAnswer)
            if summary is None:
                raise
            self.answered_live = False
            return structs.replace(summary, trouble=str(error))

    def call(self, request: AnyRequest, kind: type[T]) -> T:
        """Asks again whenever the matcher changes. Within a session, starts one if there is none."""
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
    def session(self, *, create: bool = False, run: str | None = None) -> Iterator[Attach]:
        """While it lasts there is a matcher, started here if need be. `run` is what its pilots know it by."""
        if self._session is not None:
            yield self._session
            return
        if not create and not self.folder.has_store():
            raise InputError(f"nothing has been submitted to {self.folder}")
        self.folder.create()
        allocation = os.environ.get("SLURM_JOB_ID")
        name = run or os.urandom(8).hex()
        self._session = session = Attach(name, ProcessIdentity.own(), allocation, run is not None)
        try:
            self.attach()
            self._store = self._access.store if self._access else None
            yield session
        finally:
            self._session = self._store = None
            self._detach(session)

    def attach(self, **news: Any) -> requests.AttachAnswer:
        assert self._session is not None
        return self.call(structs.replace(self._session, **news), requests.AttachAnswer)

    def _detach(self, session: Attach) -> None:
        leaves = True
        with suppress(PilotageError, _MatcherGone), self.patience(lambda silence: silence > _GLANCE):
            leaves = self._exchange(requests.Detach(session.session), bool, needs_owner=True)
            # So that the folder is at rest when the command returns.
            owner, deadline = read_owner(self.folder), time.monotonic() + 10
            while (
                leaves and owner and is_owned(self.folder, by=owner.process) and time.monotonic() < deadline
            ):
                time.sleep(0.002)
        if self._started is not None:
            self._started.reap(2 if leaves else 0)

    def _exchange(self, request: AnyRequest, kind: type[T], needs_owner: bool) -> T:
        self._calls += 1
        frame = wire.encode(Call(self._calls, request))
        sent_on, silence = None, -request.wait if isinstance(request, requests.Watch) else 0.0
        # A connection can break and mend unseen, with the request in it. These two would act again.
        ask_again_at = math.inf if isinstance(request, requests.Forget | requests.Execute) else _ASK_AGAIN
        while True:
            turn = time.monotonic()
            if silence > ask_again_at:
                sent_on, ask_again_at = None, 2 * silence
            if sent_on is None and self._link is not None and self._link.send(frame):
                sent_on = self._link
            if sent_on is not None and (body := self._await_answer(sent_on)) is not None:
                self.answered_live = True
                return msgspec.msgpack.decode(body, type=kind)
            link = self._connect(needs_owner)
            if link is None or link is not sent_on:
                sent_on = None
            # A turn counts for little if this process was itself suspended, or was starting a matcher.
            silence += min(time.monotonic() - turn, 1.0)
            if self.gives_up(silence) if self.gives_up else silence > self.settings.request_timeout:
                raise SilenceError(self.describe_silence(silence))

    def _await_answer(self, link: wire.Link) -> msgspec.Raw | None:
        while (frame := link.receive(0.25)) is not None:
            answer = _ANSWERS.decode(frame)
            if isinstance(answer, Refusal) and answer.call in (0, self._calls):
                raise error_named(answer.kind)(answer.message)
            if isinstance(answer, Answer) and answer.call == self._calls:
                return answer.body
        return None

    def _connect(self, needs_owner: bool) -> wire.Link | None:
        """The link if it is up, after a short wait. One that was ever down is a new object."""
        if not is_owned(self.folder):
            if needs_owner and not unseen_owner(self.folder):
                raise _MatcherGone
            if self._store is not None and not self.folder.has_store():
                raise self._removed()
            if self._session is not None:
                self._start_matcher(self._session)
        access, owner = self.folder.read_access(), read_owner(self.folder)
        if access is not None and self._store not in (None, access.store):
            raise self._removed()
        # A command's matcher serves no pilots, and is about to leave.
        unfit = (
            self._session is not None and self._session.is_run and (not owner or owner.purpose == "moment")
        )
        if access is None or unfit:
            self.close()
            time.sleep(0.02)
            return None
        was_up = self._link is not None and self.answered_live
        if self._link is None or access != self._access or (was_up and not self._link.is_connected()):
            self.close()
            self.answered_live = False
            self._link, self._access = (
                wire.Link(access.addresses, access.server.public, access.client),
                access,
            )
        return self._link if self._link.is_connected(0.05) else None

    def _removed(self) -> StoreError:
        return StoreError(f"the state folder {self.folder} was removed or replaced, and its jobs with it")

    def _start_matcher(self, session: Attach) -> None:
        from pilotage.launching import MatcherProcess

        unseen = unseen_owner(self.folder)
        if unseen and (access := self.folder.read_access()):
            probe = wire.Link(access.addresses, access.server.public, access.client)
            answers = probe.is_connected(_GLANCE)
            probe.close()
            if answers:
                return
        self.folder.create()
        self._started = MatcherProcess(
            self.folder, self.settings, "run" if session.is_run else "moment", session
        )
        try:
            self._started.wait_until_up()
        except FolderOwnedError:
            if unseen and not is_owned(self.folder):
                raise  # Otherwise another command was quicker, and its matcher serves as well.

    def describe_silence(self, silence: float) -> str:
        if not self.may_have_matcher():
            return (
                f"the matcher on {self.folder} is gone, and none took its place in {format_duration(silence)}"
            )
        access = self.folder.read_access()
        tried = f"tried {', '.join(access.addresses)}" if access else f"cannot read {self.folder.access.name}"
        return (
            f"{read_owner(self.folder) or 'the matcher'} has not answered {os.uname().nodename} "
            f"for {format_duration(silence)}: {tried}"
        )
