"""Listing jobs in another order than that of their IDs."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import Any

from pilotage.core.errors import InputError
from pilotage.core.model.states import State
from pilotage.core.text import printable
from pilotage.records import JobRecord
from pilotage.tables.spool import RecordSpool

SortKey = Callable[[JobRecord], Any]
SORT_KEYS: dict[str, SortKey] = {
    "id": attrgetter("id"),
    "batch": attrgetter("batch"),
    "name": attrgetter("name"),
    "state": lambda job: State[job.state.upper()],
    "exit": attrgetter("exit_code"),
    "attempts": lambda job: len(job.attempts),
    "time": attrgetter("seconds"),
    "left": attrgetter("seconds_left"),
    "cpu": attrgetter("cpus_busy"),
    "mem": attrgetter("mem_used"),
    "pilot": lambda job: job.attempts[-1].pilot if job.attempts else None,
    "start": lambda job: job.attempts[-1].started_at if job.attempts else None,
    "end": lambda job: job.attempts[-1].ended_at if job.attempts else None,
}


def sorted_jobs(jobs: Iterable[JobRecord], order: str) -> Iterator[JobRecord]:
    """A `-` before the key puts the largest first. Jobs with no such value come last, and ties go by ID."""
    key = SORT_KEYS.get(order.lower().removeprefix("-"))
    if key is None:
        raise InputError(
            f"cannot sort by '{printable(order, 80)}': the keys are {', '.join(SORT_KEYS)}, "
            "with a - in front for the largest first"
        )
    with RecordSpool[JobRecord]() as spool:
        places = [(key(job), spool.add(job)) for job in jobs]
        known = [each for each in places if each[0] is not None]
        known.sort(key=itemgetter(0), reverse=order.startswith("-"))
        yield from spool.read(place for _, place in known)
        yield from spool.read(place for value, place in places if value is None)
