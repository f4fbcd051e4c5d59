"""The matcher's loop: read a group of messages, decide, commit, and only then answer."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from pilotage.backends.commands import abandon_commands
from pilotage.core.errors import FolderUnavailableError, InputError, PilotageError, StoreError
from pilotage.core.model.ids import IdSet
from pilotage.core.model.states import UNFINISHED
from pilotage.core.process.signals import SignalInbox
from pilotage.core.protocol import requests
from pilotage.core.protocol.listener import Listener
from pilotage.core.protocol.messages import Hello, Pause, Refusal, Report, Stranger
from pilotage.core.protocol.requests import Answer, Attach, Call
from pilotage.matcher.events.types import Change, ChangeOnce, Match, Provision, ReportInPause
from pilotage.matcher.fleets.scheduler_calls import SchedulerThread
from pilotage.matcher.machine import TICK_SECONDS
from pilotage.matcher.server.lifetime import Tenure
from pilotage.matcher.server.liveness import Liveness
from pilotage.matcher.server.persistence import FolderKeeper
from pilotage.matcher.server.queries import look_up, status
from pilotage.matcher.server.standby import Standby
from pilotage.store.db.database import NotStoredError, explained
from pilotage.store.faults import RETRY_SECONDS, StoreUnwritableError
from pilotage.store.folder import StateFolder, encode_json
from pilotage.store.ownership import BEAT_SECONDS

_GROUP_SECONDS = 0.05
_GROUP_CALLS = 64
_CHORES_SECONDS = 1.0
_SUMMARY_SECONDS = 5.0


class _Watcher(NamedTuple):
    call: int
    watch: requests.Watch
    due: float
    witness: int
    """An unfinished job of those watched: while it stays so, there is nothing to look at."""


class Service:
    def __init__(
        self,
        folder: StateFolder,
        keeper: FolderKeeper,
        listener: Listener,
        tenure: Tenure,
        log: logging.Logger,
        signals: SignalInbox,
    ):
        self._folder, self._keeper, self._signals = folder, keeper, signals
        self._tenure, self._log = tenure, log
        self._standby = Standby(listener, log, str(folder), self._pause)
        self._scheduler = SchedulerThread()
        self._routes: dict[str, bytes] = {}
        self._watchers: dict[bytes, _Watcher] = {}
        self._liveness = Liveness(folder)
        self._trouble: str | None = None
        """Why nothing can be stored."""
        self._in_doubt: set[bytes] = set()
        """Tokens of changes whose commit failed, but which a crash could still bring to light."""
        self._summary_is_stale = False
        self._next_tick = self._next_chores = self._next_summary = 0.0

    def serve(self, on_ready: Callable[[], None]) -> None:
        with self._standby.running():
            self._guarded(self._catch_up)
            self._write_summary()
            on_ready()
            while not self._tenure.is_over(self._keeper.machine):
                due = min([self._next_tick, *(watcher.due for watcher in self._watchers.values())])
                seconds = 0 if self._servable_calls() else due - time.monotonic()
                if self._standby.wait(self._signals.fileno(), seconds):
                    self._take_signals()
                self._cycle()
            abandon_commands()
            self._guarded(self._wind_up)
            self._guarded(self._keeper.ownership.confirm)
            self._write_summary()

    def _take_signals(self) -> None:
        for number in self._signals.take():
            self._log.info("received %s", number.name)
            self._tenure.signalled(number)

    def _cycle(self) -> None:
        self._guarded(self._confirm_if_due)
        # Calls that were put off come first, since pilots may have acted on a cancel among them already.
        self._serve_calls()
        self._guarded(self._read_group)
        self._serve_calls()
        if self._watchers:
            self._guarded(self._answer_watchers)

    def _confirm_if_due(self) -> None:
        """Every commit confirms too. This is for answers that store nothing, as after a suspension."""
        if time.monotonic() - self._keeper.ownership.confirmed_at > BEAT_SECONDS:
            with suppress(StoreUnwritableError):
                self._keeper.ownership.confirm()

    def _servable_calls(self) -> list[tuple[bytes, Call]]:
        calls = self._standby.calls()
        return [each for each in calls if each[1].token not in self._in_doubt] if self._in_doubt else calls

    def _serve_calls(self) -> None:
        for route, call in self._servable_calls():
            if call.token in self._in_doubt:
                continue
            problem = self._guarded(partial(self._serve_call, route, call))
            if isinstance(problem, StoreUnwritableError):
                if call.token in self._in_doubt:
                    continue
            elif isinstance(problem, FolderUnavailableError):
                continue  # That has passed by now, and the next turn tries the call again.
            self._in_doubt.discard(call.token)
            self._standby.done(route, call)
            if problem:
                self._standby.send(route, Refusal(str(problem), problem.kind, call.id))
            self._guarded(self._flush)  # Apart, so that its failure cannot disown a change that is stored.

    def _guarded(self, step: Callable[[], object]) -> PilotageError | None:
        """No message, no full disk and no I/O error may stop the matcher. Damage to the store does."""
        try:
            with self._keeper.diagnosed():
                step()
        except InputError as error:  # Raised before anything was changed.
            return error
        except (StoreUnwritableError, FolderUnavailableError) as error:
            self._recover(error)
            return error
        except PilotageError:
            raise
        except Exception as error:
            self._log.exception("internal error; going on from what is stored")
            self._recover(None)
            return PilotageError(
                f"the matcher could not handle that ({error!r}): see {self._folder.matcher_log}"
            )
        return None

    def _recover(self, error: PilotageError | None) -> None:
        """Start again from what is stored. While that cannot be read, the standby thread answers."""
        keeper, standby = self._keeper, self._standby
        self._liveness.spooled.clear()
        while True:
            try:
                if isinstance(error, FolderUnavailableError) or not keeper.is_open:
                    self._wait_out(error)
                    keeper.open(self._sessions())
                    self._writes_again()
                    break
                if error is not None:
                    if self._trouble is None:
                        self._log.error("%s; waiting for that to pass", error)
                    self._trouble = f"{error}. Nothing new starts until that is mended"
                    keeper.reclaim()
                with keeper.diagnosed():
                    keeper.load(time.time(), self._sessions())
                break
            except (StoreUnwritableError, FolderUnavailableError) as again:
                if keeper.is_open and isinstance(again, StoreUnwritableError):
                    self._wait_out(again)
                error = again
        standby.outage = None

    def _wait_out(self, error: PilotageError | None) -> None:
        if self._standby.outage is None:
            self._log.error("%s; waiting for that to pass", error)
        self._standby.outage = str(error)
        time.sleep(RETRY_SECONDS)
        self._take_signals()
        self._tenure.check_sessions(self._keeper.machine)
        if self._tenure.is_over(self._keeper.machine) and self._tenure.has_lingered():
            raise FolderUnavailableError(str(error))

    def _writes_again(self) -> None:
        """A commit has succeeded, so what is in the store now is what a crash would leave."""
        self._log.info("the store can be written again")
        self._trouble = None
        self._in_doubt.clear()

    def _sessions(self) -> list[Attach]:
        return [session.attach for session in self._keeper.machine.sessions.attached.values()]

    def _pause(self, reason: str, report: Report | None) -> Pause:
        """Also called from the standby thread, so it may use memory only."""
        if report is None:
            return Pause(reason)
        machine, waiting = self._keeper.machine, (call.request for _, call in self._standby.calls())
        # If such a cancel is never stored, its jobs wait again at no cost.
        selectors = [each.selector for each in waiting if isinstance(each, requests.Cancel)]
        return machine.handle(ReportInPause(report, reason, selectors), time.time())

    def _catch_up(self) -> None:
        self._liveness.catch_up(self._keeper.machine)
        self._flush()

    def _wind_up(self) -> None:
        self._liveness.take_spool(self._keeper.machine)
        self._flush()
        for pilot in self._keeper.machine.roster.pilots.values():  # The last orders may not have arrived.
            self._liveness.leave_cancels(pilot)

    def _read_group(self) -> None:
        now = time.time()
        for route, message in self._standby.receive(_GROUP_SECONDS, _GROUP_CALLS):
            self._hear_pilot(route, message, now)
        if time.monotonic() >= self._next_tick:
            self._tick()
        self._flush()

    def _hear_pilot(self, route: bytes, message: Hello | Report, now: float) -> None:
        machine = self._keeper.machine
        if not self._tenure.serves_pilots:
            return
        if self._trouble is not None:
            self._standby.send(
                route, self._pause(self._trouble, message if isinstance(message, Report) else None)
            )
        elif machine.handle(message, now):
            self._routes[message.pilot] = route
        else:
            self._standby.send(route, Stranger())

    def _tick(self) -> None:
        machine, now = self._keeper.machine, time.monotonic()
        self._next_tick = now + min(TICK_SECONDS, machine.roster.timeout / 8)
        chores = now >= self._next_chores
        if chores:
            self._next_chores = now + _CHORES_SECONDS
            self._tenure.check_sessions(machine)
        if self._trouble is not None:
            if chores:
                self._standby.remind_callers(self._trouble)
                # The reloaded machine has its start to store: if that works, there is room.
                self._keeper.commit()
                self._writes_again()
            return
        if self._tenure.serves_pilots:
            self._liveness.tick(machine)
        if chores:
            self._routes = {
                pilot: route for pilot, route in self._routes.items() if pilot in machine.roster.pilots
            }
        if chores and machine.provisioner and self._tenure.runs_fleets:
            self._provision()

    def _provision(self) -> None:
        machine, now = self._keeper.machine, time.time()
        self._flush()  # What the pilots can take now needs no new allocation.
        for reply in self._scheduler.replies():
            machine.handle(reply, now)
        calls = machine.handle(Provision(), now)
        self._flush()
        for call in calls:
            self._scheduler.send(call)

    def _flush(self) -> None:
        if self._trouble is not None:
            return
        machine, now = self._keeper.machine, time.time()
        if self._tenure.grants_jobs:
            machine.handle(Match(), now)
        changed = self._keeper.commit() is not None
        self._confirm_if_due()
        for pilot, orders in machine.take_orders(now):
            if pilot in self._routes:
                self._standby.send(self._routes[pilot], orders)
            elif orders.cancels and pilot in machine.roster.pilots:
                self._liveness.leave_cancels(machine.roster.pilots[pilot])
        self._liveness.delete_spooled()
        for note in machine.take_notes():
            self._log.info("%s", note)
        self._summary_is_stale |= changed
        if self._summary_is_stale and time.monotonic() >= self._next_summary:
            self._write_summary()

    def _write_summary(self) -> None:
        self._next_summary, self._summary_is_stale = time.monotonic() + _SUMMARY_SECONDS, False
        with suppress(OSError, StoreError), explained(self._folder.database):
            self._keeper.ownership.publish(
                self._folder.summary, encode_json(status(self._keeper.machine, self._trouble))
            )

    def _serve_call(self, route: bytes, call: Call) -> None:
        request, now = call.request, time.time()
        answer: object
        if isinstance(request, requests.Watch):
            self._watchers[route] = _Watcher(call.id, request, time.monotonic() + request.wait, 0)
            return
        if isinstance(request, requests.Attach | requests.Detach | requests.StopMatcher):
            answer = self._serve_session(request, now)
            self._flush()
        elif not isinstance(request, Change):
            answer = look_up(self._keeper.machine, request, self._trouble, now)
        else:
            answer = self._change(request, call.token, now)
        self._answer(route, call.id, answer)

    def _change(self, request: Change, token: bytes, now: float) -> object:
        keeper = self._keeper
        if self._trouble is not None:
            keeper.commit()  # Raises if there is still no room.
            self._writes_again()
        answer = keeper.machine.handle(ChangeOnce(request, token), now)
        if token:
            self._in_doubt.add(token)
        try:
            with explained(self._folder.database):
                changed = keeper.commit() is not None
        except NotStoredError:
            self._in_doubt.discard(token)
            raise
        if not changed:
            keeper.ownership.confirm()
        self._summary_is_stale |= changed
        return answer

    def _serve_session(
        self, request: requests.Attach | requests.Detach | requests.StopMatcher, now: float
    ) -> object:
        machine = self._keeper.machine
        if isinstance(request, requests.StopMatcher):
            self._log.info("asked to stop")
            self._tenure.stop()
            return status(self._keeper.machine, self._trouble)
        if isinstance(request, requests.Detach):
            machine.handle(request, now)
            return self._tenure.is_over(machine)
        if self._trouble is not None:
            answer = machine.handle(msgspec.structs.replace(request, dead_launches=[], settled=False), now)
            return msgspec.structs.replace(answer, trouble=self._trouble)
        if any(
            p.offer.run == request.session and p.offer.launch in request.dead_launches
            for p in machine.roster.pilots.values()
        ) and not self._liveness.take_spool(machine):
            request = msgspec.structs.replace(request, dead_launches=[])  # The run names them again.
        return machine.handle(request, now)

    def _answer_watchers(self) -> None:
        jobs, now = self._keeper.machine.jobs, time.monotonic()
        for route, watcher in list(self._watchers.items()):
            if now < watcher.due:
                if jobs.state(watcher.witness) in UNFINISHED:
                    continue
                if unfinished := jobs.having(IdSet(watcher.watch.ids), UNFINISHED):
                    self._watchers[route] = watcher._replace(witness=unfinished.last())
                    continue
            del self._watchers[route]
            self._answer(route, watcher.call, self._keeper.machine.queries.answer(watcher.watch))

    def _answer(self, route: bytes, call: int, answer: object) -> None:
        if not self._standby.send(route, Answer(call, msgspec.Raw(msgspec.msgpack.encode(answer)))):
            self._standby.send(
                route, Refusal("the answer is too large to send: ask for fewer jobs", call=call)
            )
