"""Everything that the page shows of a state folder, as of the last refresh."""

import math
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pilotage.client import Client
from pilotage.core.model.states import UNFINISHED
from pilotage.core.protocol import requests
from pilotage.records import BatchRecord, PilotRecord, batch_record, pilot_record
from pilotage.web.allocations import Allocation, Fleet, read_fleets
from pilotage.web.history import History, Unsettled
from pilotage.web.source import Source

# A matcher that a command starts for a moment serves no pilots, and is no news.
_STARTED = re.compile(rb"^([-\d]{10} [:\d]{8}),(\d{3}) matcher \d+ started for a (?!moment)", re.MULTILINE)


@dataclass(frozen=True)
class Facts:
    status: requests.StatusAnswer
    is_live: bool = False
    batches: list[BatchRecord] = field(default_factory=list)
    pilots: list[PilotRecord] = field(default_factory=list)
    fleets: list[Fleet] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    matcher_starts: list[float] = field(default_factory=list)

    @property
    def unfinished(self) -> int:
        return sum(self.status.counts.get(state, 0) for state in UNFINISHED)


class Board:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.source = Source(client)
        self.history = History(self.source)
        self.facts = Facts(requests.StatusAnswer({}, time.time()))
        self.problem: str | None = None
        """Why the last refresh failed."""
        self.has_caught_up = False
        """The whole history has been read once."""

    def refresh(self, seconds: float = math.inf) -> None:
        """What cannot be read of the history in about `seconds` is left for the next time."""
        status = self.source.read(requests.GetStatus(), requests.StatusAnswer)
        is_live, pilots = not self.client.stale, self._pilots()
        fleets, allocations = read_fleets(self.client, pilots)
        starts = _matcher_starts(self.client.folder.matcher_log)
        facts = Facts(status, is_live, self._batches(), pilots, fleets, allocations, starts)
        self.source.matcher_is_busy = bool(facts.unfinished and status.pilots)
        self.history.refresh(status.last_job, seconds)
        self.facts, self.problem = facts, None
        self.has_caught_up |= not self.history.behind

    def unsettled(self) -> dict[str, list[Unsettled]]:
        """By pilot. The caller holds the history's lock."""
        found = defaultdict(list)
        for block in self.history.totals.blocks.values():
            for each in block.unsettled:
                found[each.row.pilot].append(each)
        return found

    def _batches(self) -> list[BatchRecord]:
        found: list[BatchRecord] = []
        while page := self.source.read(
            requests.ListBatches(found[-1].batch + 1 if found else 0), list[requests.BatchView]
        ):
            found += map(batch_record, page)
        return found

    def _pilots(self) -> list[PilotRecord]:
        found: list[PilotRecord] = []
        while page := self.source.read(requests.ListPilots(len(found)), list[requests.PilotView]):
            found += map(pilot_record, page)
        return found


def _matcher_starts(log: Path) -> list[float]:
    starts: list[float] = []
    for path in (log.with_name(f"{log.name}.1"), log):
        with suppress(OSError):
            starts += _starts_in(path, path.stat().st_mtime_ns)
    return starts


@lru_cache(2)
def _starts_in(path: Path, _version: int) -> list[float]:
    return [
        time.mktime(time.strptime(stamp.decode(), "%Y-%m-%d %H:%M:%S")) + int(milliseconds) / 1000
        for stamp, milliseconds in _STARTED.findall(path.read_bytes())
    ]
