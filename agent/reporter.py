"""A pilot's side of the conversation: what it has yet to say, and when to say it."""

import math

from pilotage.core.protocol.messages import AttemptKey
from pilotage.core.results import ContainerStatus, Result

# Long enough to gather several short jobs' results into one message and one commit.
_GATHER = 0.05
_HELLO_AGAIN = 0.5


class Reporter:
    """Collects the news for the pilot's next report, and keeps each result until it is acknowledged."""

    def __init__(self, now: float) -> None:
        self.joined = False
        self.has_ever_joined = False
        self.seen = self.serial = 0
        self.heard_at = now
        self.heartbeat = _HELLO_AGAIN
        self.unacknowledged: dict[AttemptKey, Result] = {}
        self.results: list[tuple[AttemptKey, Result]] = []
        self.started: list[tuple[AttemptKey, float]] = []
        self.ready: list[AttemptKey] = []
        self.containers: dict[AttemptKey, dict[str, ContainerStatus]] = {}
        """The statuses of every running pod, for full reports."""
        self.container_news: dict[AttemptKey, dict[str, ContainerStatus]] = {}
        self.has_grown = False
        """A job has come to hold more memory since the last report."""
        self.probe: Result | None = None
        self.news_due = math.inf
        self.full_due = now

    @property
    def due(self) -> float:
        return min(self.news_due, self.full_due) if self.joined else self.full_due

    def accepts(self, serial: int, heartbeat: float, now: float) -> bool:
        """Whether these orders are newer than any obeyed so far."""
        if serial <= self.seen:
            return False
        if serial != self.seen + 1 or not self.joined:  # Something was missed, or the matcher is a new one.
            self.full_due = now
        self.seen, self.heartbeat = serial, max(heartbeat, 0.01)
        self.joined = self.has_ever_joined = True
        return True

    def add_result(self, key: AttemptKey, result: Result, now: float) -> None:
        self.unacknowledged[key] = result
        self.results.append((key, result))
        if result.containers is not None:
            self.containers.pop(key, None)
        self.soon(now)

    def add_containers(self, key: AttemptKey, statuses: dict[str, ContainerStatus], now: float) -> None:
        self.containers[key] = self.container_news[key] = statuses
        self.soon(now)

    def report_unless_busy(self, backlog: int, now: float) -> None:
        """Results gather while prefetched jobs keep the workers busy, or while the last are unanswered.

        So the busier the matcher is, the fewer and fuller the messages that it gets.
        """
        workers_run_dry = backlog <= len(self.results)
        earlier_are_acknowledged = len(self.unacknowledged) <= len(self.results)
        if self.results and workers_run_dry and earlier_are_acknowledged:
            self.at_once(now)

    def soon(self, now: float) -> None:
        self.news_due = min(self.news_due, now + _GATHER)

    def at_once(self, now: float) -> None:
        self.news_due = now

    def sent(self, full: bool, now: float) -> None:
        self.serial += 1
        self.results, self.started, self.ready, self.probe = [], [], [], None
        self.container_news.clear()
        self.has_grown = False
        self.news_due = math.inf
        if full:
            self.full_due = now + (self.heartbeat if self.joined else _HELLO_AGAIN)
