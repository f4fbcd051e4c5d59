"""Everything that the page shows of a state folder, as of the last refresh."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from pilotage.client import Client
from pilotage.connection.paging import batch_views, pilot_views
from pilotage.core.model.states import UNFINISHED
from pilotage.core.protocol import requests
from pilotage.records import BatchRecord, PilotRecord, batch_record, pilot_record
from pilotage.store.folder import read_json
from pilotage.web.data.allocations import Allocation, Fleet, read_fleets
from pilotage.web.data.history import History, Unsettled
from pilotage.web.data.source import Source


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
        is_live, pilots = not self.client.stale, list(map(pilot_record, pilot_views(self.source)))
        fleets, allocations = read_fleets(self.client, pilots)
        batches = list(map(batch_record, batch_views(self.source)))
        starts = read_json(self.client.folder.matcher_starts, list[float]) or []
        facts = Facts(status, is_live, batches, pilots, fleets, allocations, starts)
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
