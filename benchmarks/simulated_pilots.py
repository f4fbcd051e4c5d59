"""Pilots that speak the real protocol over real, encrypted sockets, and run nothing."""

import select
import time
from collections.abc import Callable

import zmq

from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.states import Outcome
from pilotage.core.process.identity import ProcessIdentity
from pilotage.core.protocol import wire
from pilotage.core.protocol.messages import AttemptKey, Hello, Offer, Orders, Report, ToPilot
from pilotage.core.results import Result
from pilotage.store.folder import StateFolder

_MESSAGES = wire.Decoder[ToPilot](ToPilot)
zmq.Context.instance().set(zmq.MAX_SOCKETS, 20_000)  # It counts only before the first socket.
_JOB_SECONDS = 10.0
"""What each job claims to have taken, so that none is prefetched."""


class SimulatedPilot:
    def __init__(self, number: int, cpus: int) -> None:
        resources = Resources(cpus * WHOLE, cpus * 4 * 2**30)
        self.hello = Hello(f"p{number}", Offer(f"n{number}", resources, ProcessIdentity(f"n{number}", 1)))
        self.link: wire.Link
        self.running: dict[AttemptKey, None] = {}
        self.unacknowledged: dict[AttemptKey, Result] = {}
        self.serial = self.seen = 0
        self.full_due = 0.0
        self.heartbeat = 1.0
        self.joined = self.has_heard = False

    def report(self, now: float, finish: int) -> None:
        if not self.joined:
            self.link.send(wire.encode(self.hello))
            self.full_due = now + self.heartbeat
            return
        result = Result(Outcome.SUCCEEDED, None, 0, None, now - _JOB_SECONDS, now, 9.9, 2**20)
        results = [(self.running.popitem()[0], result) for _ in range(min(finish, len(self.running)))]
        self.unacknowledged.update(results)
        held = None
        if now >= self.full_due:
            self.full_due = now + self.heartbeat
            held, results = [*self.running], [*self.unacknowledged.items()]
        self.serial += 1
        self.link.send(
            wire.encode(Report(self.hello.pilot, self.serial, self.seen, now, results=results, held=held))
        )

    def hear(self, orders: Orders) -> int:
        """Returns how many results were acknowledged."""
        self.has_heard = True
        if orders.serial <= self.seen:
            return 0
        if orders.serial != self.seen + 1:
            self.full_due = 0.0
        self.joined, self.seen, self.heartbeat = True, orders.serial, orders.heartbeat
        self.running.update((grant.key, None) for grant in orders.grants)
        return sum(self.unacknowledged.pop(key, None) is not None for key in orders.acks)


class SimulatedFleet:
    def __init__(self, folder: StateFolder, size: int, cpus: int) -> None:
        self._folder = folder
        self.pilots = [SimulatedPilot(number, cpus) for number in range(size)]
        self.finished = 0
        self._by_descriptor: dict[int, SimulatedPilot] = {}
        self.reconnect()

    def reconnect(self) -> None:
        """All at once."""
        self.close()
        access = self._folder.read_access()
        assert access is not None
        self._epoll = select.epoll()
        for pilot in self.pilots:
            pilot.link = wire.Link(access.addresses, access.server.public, access.client)
            pilot.full_due, pilot.has_heard = 0.0, False
            descriptor = pilot.link.sockets[0].getsockopt(zmq.FD)
            self._by_descriptor[descriptor] = pilot
            self._epoll.register(descriptor, select.EPOLLIN)

    def close(self) -> None:
        while self._by_descriptor:
            self._by_descriptor.popitem()[1].link.close()

    def work(self, until: Callable[[], bool], per_report: int, patience: float = 1800) -> None:
        """Each pilot ends `per_report` jobs as soon as its last results are acknowledged."""
        give_up, next_sweep = time.time() + patience, 0.0
        while not until():
            now = time.time()
            if now > give_up:
                raise TimeoutError("the simulated pilots were not given the work that was expected")
            awake = [self._by_descriptor[descriptor] for descriptor, _ in self._epoll.poll(0.02)]
            if now >= next_sweep:
                awake, next_sweep = self.pilots, now + 0.25
            for pilot in awake:
                self._serve(pilot, per_report)

    def _serve(self, pilot: SimulatedPilot, per_report: int) -> None:
        # The descriptor signals edges only, and a send can swallow one: look again after each.
        while True:
            while (frame := pilot.link.receive()) is not None:
                if isinstance(orders := _MESSAGES.decode(frame), Orders):
                    self.finished += pilot.hear(orders)
            now = time.time()
            finish = per_report if pilot.running and not pilot.unacknowledged else 0
            if not (finish or now >= pilot.full_due) or not pilot.link.is_connected():
                return
            pilot.report(now, finish)
