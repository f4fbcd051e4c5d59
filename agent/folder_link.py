"""A pilot's second channel to the matcher: the state folder. No call on it keeps the loop waiting."""

import math
from functools import partial

from pilotage.agent.job_agent import JobAgent
from pilotage.core.process.background import Background, BackgroundCall, InBackground
from pilotage.core.protocol.messages import AttemptKey
from pilotage.store.pilot_files import PilotFiles

_ACK_PATIENCE = 1.0
_SPOOL_AGAIN = 1.0


class FolderLink:
    """Renews the lease, and spools what the matcher has not acknowledged."""

    def __init__(self, agent: JobAgent, files: PilotFiles, in_background: InBackground = Background) -> None:
        self._agent, self._files, self._in_background = agent, files, in_background
        self._renewal: BackgroundCall[list[AttemptKey] | None] | None = None
        self._spooling: tuple[BackgroundCall[None], set[AttemptKey]] | None = None
        self._spooled: set[AttemptKey] = set()
        self._overdue_at: dict[AttemptKey, float] = {}
        self._next_try = -math.inf

    def maintain(self, is_connected: bool, now: float) -> None:
        if self._agent.lease.seconds is not None:
            self._renew(now)
            self._spool_results(is_connected, now)

    def spool_last_report(self, now: float) -> BackgroundCall[None]:
        return self._in_background(partial(self._files.spool_report, self._agent.report(now, full=True)))

    def _renew(self, now: float) -> None:
        agent = self._agent
        if self._renewal is None and agent.lease.begin_renewal(agent.reporter.heartbeat, now):
            self._renewal = self._in_background(partial(self._files.renew_lease, agent.hello.pilot))
        if self._renewal is not None and self._renewal.is_done():
            renewal, self._renewal = self._renewal, None
            if renewal.error is None:
                agent.cancel(renewal.value or [], now)
                agent.lease.end_renewal(renewal.value is not None, now)

    def _spool_results(self, is_connected: bool, now: float) -> None:
        """A result that waits for its acknowledgement must survive the pilot."""
        if self._spooling is not None:
            call, keys = self._spooling
            if not call.is_done():
                return
            self._spooling = None
            if call.error is None:
                self._spooled |= keys
            else:
                self._next_try = now + _SPOOL_AGAIN
        waiting = self._agent.reporter.unacknowledged
        self._spooled &= waiting.keys()
        self._overdue_at = {
            key: self._overdue_at.get(key, now + _ACK_PATIENCE) for key in waiting.keys() - self._spooled
        }
        first = min(self._overdue_at.values(), default=math.inf)
        if self._overdue_at and now >= self._next_try and (now >= first or not is_connected):
            results = [(key, waiting[key]) for key in self._overdue_at]
            spool = partial(self._files.spool_results, self._agent.hello.pilot, results)
            self._spooling = self._in_background(spool), set(self._overdue_at)
