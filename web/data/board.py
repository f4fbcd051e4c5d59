"""Everything that the page shows of a state folder, as of the last refresh."""

import math
import time
from dataclasses import dataclass, field

from msgspec import structs

from pilotage.client import Client
from pilotage.connection.paging import batch_records, pilot_records
from pilotage.core.model.states import UNFINISHED
from pilotage.core.protocol import requests
from pilotage.core.protocol.messages import in_plain_words
from pilotage.records import BatchRecord, PilotRecord
from pilotage.store.folder import read_json
from pilotage.web.data.allocations import AllocationEntry, FleetEntry, read_fleets
from pilotage.web.data.history import AttemptHistory
from pilotage.web.data.source import ThrottledSource


@dataclass(frozen=True)
class FolderSnapshot:
    """The state folder at one refresh, without the history of its attempts."""

    status: requests.StatusAnswer
    is_live: bool = False
    batches: list[BatchRecord] = field(default_factory=list)
    pilots: list[PilotRecord] = field(default_factory=list)
    fleets: list[FleetEntry] = field(default_factory=list)
    allocations: list[AllocationEntry] = field(default_factory=list)
    matcher_starts: list[float] = field(default_factory=list)

    @property
    def unfinished(self) -> int:
        return sum(self.status.counts.get(state, 0) for state in UNFINISHED)


class DashboardData:
    """The dashboard's data. One thread refreshes it, and others read it."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.source = ThrottledSource(client)
        self.history = AttemptHistory(self.source)
        self.snapshot = FolderSnapshot(requests.StatusAnswer({}, time.time()))
        self.problem: str | None = None
        """Why the last refresh failed."""
        self.has_caught_up = False
        """The whole history has been read once."""

    def refresh(self, seconds: float = math.inf) -> None:
        """What cannot be read of the history in about `seconds` is left for the next time."""
        status = self.source.read(requests.GetStatus(), requests.StatusAnswer)
        is_live, records = not self.client.stale, pilot_records(self.source)
        pilots = [structs.replace(pilot, reason=in_plain_words(pilot.reason)) for pilot in records]
        fleets, allocations = read_fleets(self.client, pilots)
        batches = list(batch_records(self.source))
        starts = read_json(self.client.folder.matcher_starts, list[float]) or []
        snapshot = FolderSnapshot(status, is_live, batches, pilots, fleets, allocations, starts)
        self.source.matcher_is_busy = bool(snapshot.unfinished and status.pilots)
        self.history.refresh(status.last_job, seconds)
        self.snapshot, self.problem = snapshot, None
        self.has_caught_up |= not self.history.behind
