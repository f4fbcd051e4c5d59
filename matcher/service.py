"""The matcher's loop: read a group of messages, decide, commit, and only then answer."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import zmq

from pilotage.core import requests, wire
from pilotage.core.errors import InputError, PilotageError
from pilotage.core.ids import IdSet
from pilotage.core.listener import Listener
from pilotage.core.messages import Hello, Pause, Refusal, Report, Stranger
from pilotage.core.requests import Answer, Call
from pilotage.core.signals import SignalInbox
from pilotage.core.states import UNFINISHED
from pilotage.matcher.desk import Change, Desk
from pilotage.matcher.keeper import FolderKeeper
from pilotage.matcher.machine import TICK_SECONDS
from pilotage.matcher.provision.errands import Courier
from pilotage.matcher.tenure import Tenure
from pilotage.slurm.commands import abandon_commands
from pilotage.store.database import StoreUnwritableError
from pilotage.store.folder import StateFolder, write_json
from pilotage.store.spool import spooled_reports

_MESSAGES = wire.Decoder[Hello | Report | Call](Hello | Report | Call)
_GROUP_SECONDS = 0.05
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
        confirm_ownership: Callable[[], None],
    ):
        self._confirm_ownership = confirm_ownership
        self._folder, self._keeper, self._listener = folder, keeper, listener
        self._tenure, self._log = tenure, log
        self._desk = Desk(keeper)
        self._courier = Courier()
        self._routes: dict[str, bytes] = {}
        self._watchers: dict[bytes, _Watcher] = {}
        self._spooled: list[Path] = []
        self._trouble: str | None = None
        """Why nothing can be stored."""
        self._summary_is_stale = False
        self._next_tick = self._next_chores = self._next_summary = 0.0

    def serve(self, signals: SignalInbox, on_ready: Callable[[], None]) -> None:
        self._guarded(self._catch_up)
        self._write_summary()
        on_ready()
        listener = self._listener
        sources: list[tuple[wire.Socket | int, int]] = [
            (listener.socket, zmq.POLLIN),
            (listener.gate, zmq.POLLIN),
            (signals.fileno(), zmq.POLLIN),
        ]
        while not self._tenure.is_over(self._keeper.machine):
            due = min([self._next_tick, *(watcher.due for watcher in self._watchers.values())])
            ready = wire.poll(sources, due - time.monotonic())
            if listener.gate in ready:
                listener.check_keys()
            for number in signals.take() if signals.fileno() in ready else ():
                self._log.info("received %s", number.name)
                self._tenure.signalled(number)
            self._cycle()
        abandon_commands()
        self._confirm_ownership()
        self._guarded(self._take_spool)
        self._guarded(self._flush)
        self._write_summary()

    def _cycle(self) -> None:
        if time.monotonic() >= self._next_chores:  # So also before the first write after a suspension.
            self._confirm_ownership()
        calls: list[tuple[bytes, Call]] = []
        self._guarded(lambda: self._read_group(calls))
        for route, call in calls:
            if problem := self._guarded(lambda: self._serve_call(route, call)):  # noqa: B023
                self._send(route, Refusal(str(problem), problem.kind, call.id))
            self._guarded(self._flush)  # Apart, so that its failure cannot disown a change that is stored.
        if self._watchers:
            self._guarded(self._answer_watchers)

    def _guarded(self, step: Callable[[], object]) -> PilotageError | None:
        """No message and no full disk may stop the matcher. Damage to the store does."""
        try:
            with self._keeper.explained():
                step()
        except InputError as error:  # Raised before anything was changed.
            return error
        except StoreUnwritableError as error:
            if self._trouble is None:
                self._log.error("%s; waiting for that to pass", error)
            self._trouble = f"{error}. Nothing new starts until there is room"
            self._keeper.reclaim()
            self._reload()
            return error
        except PilotageError:
            raise
        except Exception as error:
            self._log.exception("internal error; going on from what is stored")
            self._reload()
            return PilotageError(
                f"the matcher could not handle that ({error!r}): see {self._folder.matcher_log}"
            )
        return None

    def _reload(self) -> None:
        sessions = [session.attach for session in self._keeper.machine.sessions.attached.values()]
        self._spooled.clear()
        self._desk.uploads.clear()
        with self._keeper.explained():
            self._keeper.load(time.time(), sessions)

    def _catch_up(self) -> None:
        """Take in what happened while there was no matcher."""
        self._take_spool()
        machine = self._keeper.machine
        for pilot in list(machine.roster.pilots.values()):
            if pilot.offer.process.is_alive() is False:
                self._take_spool()  # It may have left only just now.
                machine.expire(pilot, time.time(), "its process died")
        self._flush()

    def _read_group(self, calls: list[tuple[bytes, Call]]) -> None:
        now, enough = time.time(), time.monotonic() + _GROUP_SECONDS
        while time.monotonic() < enough and len(calls) < 64 and (received := self._listener.receive()):
            route, frame = received
            try:
                message = _MESSAGES.decode(frame)
            except wire.ProtocolError as error:
                self._send(route, Refusal(str(error)))
                continue
            if isinstance(message, Call):
                calls.append((route, message))
            else:
                self._hear_pilot(route, message, now)
        if time.monotonic() >= self._next_tick:
            self._tick()
        self._flush()

    def _hear_pilot(self, route: bytes, message: Hello | Report, now: float) -> None:
        machine = self._keeper.machine
        if not self._tenure.serves_pilots:
            return
        if self._trouble is not None:
            self._send(route, Pause(self._trouble))
        elif isinstance(message, Hello):
            machine.hello(message, now)
            self._routes[message.pilot] = route
        elif machine.report(message, now):
            self._routes[message.pilot] = route
        else:
            self._send(route, Stranger())

    def _tick(self) -> None:
        machine, now = self._keeper.machine, time.monotonic()
        self._next_tick = now + min(TICK_SECONDS, machine.roster.timeout / 8)
        chores = now >= self._next_chores
        if chores:
            self._next_chores = now + _CHORES_SECONDS
            self._tenure.check_sessions(machine)
        if self._trouble is not None:
            if chores:
                # The reloaded machine has its start to store: if that works, there is room.
                self._keeper.commit()
                self._trouble = None
                self._log.info("the store can be written again")
            return
        expired = machine.tick(time.time()) if self._tenure.serves_pilots else []
        if chores or expired:
            self._take_spool()
            self._routes = {
                pilot: route for pilot, route in self._routes.items() if pilot in machine.roster.pilots
            }
        for pilot in expired:
            machine.expire(pilot, time.time())
        if chores and self._keeper.provisioner and self._tenure.runs_fleets:
            self._provision()

    def _provision(self) -> None:
        provisioner, now = self._keeper.provisioner, time.time()
        self._flush()  # What the pilots can take now needs no new allocation.
        for reply in self._courier.replies():
            provisioner.hear(reply, now)
        errands = provisioner.tick(now)
        self._flush()
        for errand in errands:
            self._courier.send(errand)

    def _take_spool(self) -> None:
        for path, report in spooled_reports(self._folder):
            self._keeper.machine.report(report, time.time())
            self._spooled.append(path)

    def _flush(self) -> None:
        if self._trouble is not None:
            return
        machine, now = self._keeper.machine, time.time()
        machine.is_matching = self._tenure.grants_jobs
        machine.decide(now)
        changed = self._keeper.commit() is not None
        for pilot, orders in machine.roster.take_orders(now):
            if pilot in self._routes:
                self._send(self._routes[pilot], orders)
        while self._spooled:
            self._spooled.pop().unlink(missing_ok=True)
        for note in machine.roster.notes:
            self._log.info("%s", note)
        machine.roster.notes.clear()
        self._summary_is_stale |= changed
        if self._summary_is_stale and time.monotonic() >= self._next_summary:
            self._write_summary()

    def _write_summary(self) -> None:
        self._next_summary, self._summary_is_stale = time.monotonic() + _SUMMARY_SECONDS, False
        with suppress(OSError):
            write_json(self._folder.summary, self._desk.status(self._trouble))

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
            answer = self._desk.look_up(request, self._trouble, now)
        else:
            if self._trouble is not None:
                self._keeper.commit()  # Raises if there is still no room.
                self._trouble = None
            answer = self._desk.change(request, now)
            self._summary_is_stale |= self._keeper.commit() is not None
        self._answer(route, call.id, answer)

    def _serve_session(
        self, request: requests.Attach | requests.Detach | requests.StopMatcher, now: float
    ) -> object:
        machine = self._keeper.machine
        if isinstance(request, requests.StopMatcher):
            self._log.info("asked to stop")
            self._tenure.stop()
            return self._desk.status(self._trouble)
        if isinstance(request, requests.Detach):
            machine.sessions.detach(request.session)
            return self._tenure.is_over(machine)
        if self._trouble is not None:
            answer = machine.sessions.attach(
                msgspec.structs.replace(request, dead_launches=[], settled=False), now
            )
            return msgspec.structs.replace(answer, trouble=self._trouble)
        if any(
            p.offer.run == request.session and p.offer.launch in request.dead_launches
            for p in machine.roster.pilots.values()
        ):
            self._take_spool()
        return machine.sessions.attach(request, now)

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
            self._answer(route, watcher.call, self._keeper.queries.answer(watcher.watch))

    def _answer(self, route: bytes, call: int, answer: object) -> None:
        if not self._send(route, Answer(call, msgspec.Raw(msgspec.msgpack.encode(answer)))):
            self._send(route, Refusal("the answer is too large to send: ask for fewer jobs", call=call))

    def _send(self, route: bytes, message: object) -> bool:
        """False only if it is too large. What a slow peer misses, it asks for again."""
        try:
            self._listener.send(route, wire.encode(message))
        except wire.ProtocolError as error:
            self._log.error("%s", error)
            return False
        return True
