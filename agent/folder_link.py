"""A pilot's second channel to the matcher: the state folder. No call on it keeps the loop waiting."""

import math
from functools import partial

from pilotage.agent.job_agent import JobAgent
from pilotage.core.process.background import Background
from pilotage.core.protocol.messages import AttemptKey
from pilotage.store.leases import LeaseFolder
from pilotage.store.result_spool import ResultSpool

_ACK_PATIENCE = 1.0
_SPOOL_AGAIN = 1.0


class FolderLink:
    def __init__(self, agent: JobAgent, lease: LeaseFolder, spool: ResultSpool) -> None:
        self._agent, self._lease, self._spool = agent, lease, spool
        self._renewal: Background[list[AttemptKey] | None] | None = None
        self._spooling: tuple[Background[None], set[AttemptKey]] | None = None
        self._spooled: set[AttemptKey] = set()
        self._overdue_at: dict[AttemptKey, float] = {}
        self._next_try = -math.inf

    def tend(self, is_connected: bool, now: float) -> None:
        if self._agent.lease.seconds is not None:
            self._renew(now)
            self._spool_results(is_connected, now)

    def _renew(self, now: float) -> None:
        agent = self._agent
        if self._renewal is None and agent.lease.begin_renewal(agent.reporter.heartbeat, now):
            self._renewal = Background(lambda: self._lease.cancels() if self._lease.renew() else None)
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
            self._spooling = Background(partial(self._spool.keep, results)), set(self._overdue_at)
