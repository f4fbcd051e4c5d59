"""Until when a pilot may run payloads. `matcher/state/lease.py` is the other side.

Each proof that the pilot was not given up counts from the moment at which it was asked for, so no delay
can make it last longer.
"""

import math
from collections import deque

from pilotage.core.protocol.messages import FOLDER_PROOF, SOCKET_PROOF

_RENEWAL_WHILE_HEARD = 30.0
_REPORTS_REMEMBERED = 256


class HeldLease:
    """Keeps the deadline `until`, which answers on the socket and renewals in the state folder extend."""

    def __init__(self, now: float) -> None:
        self.until = math.inf
        self.seconds: float | None = None
        """The lease's length, or None under a matcher that announces no lease."""
        self.is_revoked = False
        """The matcher has revoked the lease in the folder, and has not answered since."""
        self._sent: deque[tuple[int, float]] = deque(maxlen=_REPORTS_REMEMBERED)
        self._socket_proof = self._folder_proof = self._remade_at = -math.inf
        self._renewal = now, 0.0
        """When the newest renewal began, and the lease's length then."""

    def announce(self, seconds: float | None) -> None:
        if seconds is None:
            self.until, self.is_revoked = math.inf, False
        elif self.seconds is None or seconds < self.seconds:
            proofs = self._socket_proof + SOCKET_PROOF * seconds, self._folder_proof + FOLDER_PROOF * seconds
            self.until = min(self.until, max(proofs))
        self.seconds = seconds

    def sent(self, serial: int, now: float) -> None:
        self._sent.append((serial, now))

    def note_answer(self, serial: int | None) -> None:
        """The matcher has answered this full report, and has cancelled what it no longer wants."""
        while serial is not None and self._sent and self._sent[0][0] <= serial:
            sent, at = self._sent.popleft()
            if sent == serial and self.seconds is not None:
                self._socket_proof = at
                self.until = max(self.until, at + SOCKET_PROOF * self.seconds)
                self.is_revoked &= at <= self._remade_at

    def begin_renewal(self, heartbeat: float, now: float) -> bool:
        """Whether to renew in the folder now. While the socket answers, that is only a check."""
        if self.seconds is None:
            return False
        is_unheard = now - self._socket_proof > 1.5 * heartbeat
        if now - self._renewal[0] < (heartbeat if is_unheard else _RENEWAL_WHILE_HEARD):
            return False
        self._renewal = now, self.seconds
        return True

    def end_renewal(self, was_there: bool, now: float) -> None:
        began, seconds = self._renewal
        if not was_there:
            self.is_revoked, self._remade_at = True, now
        elif not self.is_revoked and self.seconds is not None:
            self._folder_proof = began
            self.until = max(self.until, began + FOLDER_PROOF * min(seconds, self.seconds))
