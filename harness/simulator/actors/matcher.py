"""The matcher's loop on the fake clock. It can stall, and crash between any two of its steps."""

from collections.abc import Callable
from enum import StrEnum

from pilotage.core.protocol import wire
from pilotage.core.protocol.messages import FromPilot, Report, Stranger
from pilotage.harness.simulator.checks.matcher import Audit
from pilotage.harness.simulator.office import Office
from pilotage.harness.simulator.stand_ins.network import Network
from pilotage.harness.simulator.timeline import EPOCH, Timeline
from pilotage.matcher.events.types import GiveUp, LeaseRevoked, Match, Tick

PILOT_TIMEOUT = 3.0
_TICK = 0.375
_FROM_PILOT = wire.Decoder[FromPilot](FromPilot)


class CrashPoint(StrEnum):
    BEFORE_COMMIT = "after deciding, before committing"
    BEFORE_SEND = "after committing, before sending"
    AMID_SENDS = "amid sending"


class Server:
    def __init__(self, timeline: Timeline, network: Network, office: Office, audit: Audit) -> None:
        self._timeline, self._network, self._office, self._audit = timeline, network, office, audit
        self.routes: dict[str, Callable[[bytes], None]] = {}
        self.spool: list[bytes] = []
        self.leases: set[str] = set()
        """The pilots that have one in the state folder."""
        self.is_up = True
        self.doom: tuple[CrashPoint, float] | None = None
        """Where it will crash when it next has orders to send, and for how long it stays away."""
        self._stalled_until = 0.0
        self._inbox: list[bytes] = []
        timeline.after(_TICK, self._tick)

    @property
    def is_serving(self) -> bool:
        return self.is_up and self._timeline.now >= self._stalled_until

    def receive(self, frame: bytes) -> None:
        if self.is_up:
            self._inbox.append(frame)
            if len(self._inbox) == 1:
                self._timeline.after(0.005, self._read_group)

    def serve(self, request: Callable[[Office], object]) -> None:
        """A user's command, which keeps trying until the matcher is there."""
        if not self.is_serving:
            self._timeline.after(_TICK, lambda: self.serve(request))
            return
        self._office.now = EPOCH + self._timeline.now
        request(self._office)
        self._audit.check_commanded()
        self._flush()

    def stall(self, seconds: float) -> None:
        self._stalled_until = max(self._stalled_until, self._timeline.now + seconds)
        self._timeline.after(self._stalled_until - self._timeline.now + 0.001, self._tick_then_read)

    def crash(self, seconds: float) -> None:
        if self.is_up:
            self._timeline.tell(f"the matcher dies, for {seconds:.1f}s")
            self.is_up, self.doom = False, None
            self._inbox.clear()
            self._timeline.after(seconds, self._restart)

    def _restart(self) -> None:
        self._timeline.tell("the matcher starts again")
        self.is_up, self._office.now = True, EPOCH + self._timeline.now
        self._office.restart()
        self._audit.check_restarted()
        self._flush(self._take_spool())

    def _read_group(self) -> None:
        if not self.is_serving:
            return
        machine, now = self._office.machine, EPOCH + self._timeline.now
        frames, self._inbox = self._inbox, []
        for message in map(_FROM_PILOT.decode, frames):
            self._audit.heard(message.pilot)
            if not machine.handle(message, now):
                self._send(message.pilot, Stranger())
        self._flush()

    def _tick(self) -> None:
        self._timeline.after(_TICK, self._tick)
        self._expire_leases()

    def _tick_then_read(self) -> None:
        """The worse order after a stall: leases are looked at before the messages that renew them."""
        self._expire_leases()
        self._read_group()

    def _expire_leases(self) -> None:
        if not self.is_serving:
            return
        machine, now = self._office.machine, EPOCH + self._timeline.now
        self._audit.ticked()
        machine.handle(Tick(), now)
        expired = machine.pilots.expired()
        for pilot in machine.pilots.overdue():
            self.leases.discard(pilot.id)
            machine.handle(LeaseRevoked(pilot.id), now)
        spooled = self._take_spool()
        for pilot in expired:
            self._audit.expiring(pilot.id)
            machine.handle(GiveUp(pilot.id), now)
        self._flush(spooled)

    def _take_spool(self) -> int:
        for report in map(_FROM_PILOT.decode, self.spool):
            assert isinstance(report, Report)
            self._office.machine.handle(report, EPOCH + self._timeline.now)
        return len(self.spool)

    def _flush(self, spooled: int = 0) -> None:
        machine, now = self._office.machine, EPOCH + self._timeline.now
        machine.handle(Match(), now)
        outgoing = list(machine.take_orders(now))
        has_news = any(orders.grants or orders.acks or orders.cancels for _, orders in outgoing)
        point, away = self.doom if self.doom and has_news else (None, 0.0)
        if point is not CrashPoint.BEFORE_COMMIT:
            self._audit.check_step(self._office.commit(), outgoing)
            for note in machine.take_notes():
                self._timeline.tell(f"matcher: {note}")
        sent = {None: len(outgoing), CrashPoint.AMID_SENDS: (len(outgoing) + 1) // 2}.get(point, 0)
        for pilot, orders in outgoing[:sent]:
            self._send(pilot, orders)
        if point is None:
            del self.spool[:spooled]
        else:
            self._timeline.tell(f"the matcher is struck {point}")
            self.crash(away)

    def _send(self, pilot: str, message: object) -> None:
        self._network.send(pilot, False, message, self.routes[pilot])
