"""What the later jobs of a batch start with, given what the latest ones needed."""

from bisect import bisect_left
from collections.abc import Iterable

from pilotage.core.model.resources import rounded_up
from pilotage.core.model.rows import RecentNeeds
from pilotage.core.model.shares import Share

MOST_GROUPS = 64
LEAST_MEM = 16 * 2**20
_JOBS = 50
_JOBS_TO_SHRINK = 10
_HEADROOM = 1.25
# Memory that is reserved keeps other jobs out. Time only keeps a job from a pilot that is near its end.
_MEM_RESERVED_PER_USED, _TIME_RESERVED_PER_USED = 1.15, 2.0


def learn(recent: RecentNeeds, job: int, seen: Share, guess: Share, may_shrink: bool) -> None:
    """Takes in what a job needed. Zero in `seen` says nothing."""
    mem, time = recent.start.mem, recent.start.time
    if seen.mem:
        sizes = _note(recent.mem, job, max(seen.mem, LEAST_MEM))
        mem = max(_starting_amount(sizes, _MEM_RESERVED_PER_USED), guess.mem)
        if may_shrink and len(sizes) >= _JOBS_TO_SHRINK and mem == guess.mem:
            mem = min(rounded_up(int(sizes[-1] * _HEADROOM)), guess.mem)
    if seen.time:
        time = max(
            _starting_amount(_note(recent.seconds, job, int(seen.time)), _TIME_RESERVED_PER_USED), guess.time
        )
    recent.start = Share(mem, time)


def _note(latest: dict[int, int], job: int, amount: int) -> list[int]:
    """Each job counts once, however many attempts and members it has. Returns all amounts, in order."""
    latest[job] = max(latest.pop(job, 0), amount)
    if len(latest) > _JOBS:
        del latest[next(iter(latest))]
    return sorted(latest.values())


def _starting_amount(amounts: list[int], reserved_per_used: float) -> int:
    """The largest of them that wastes little if every job starts with it. That is never an outlier."""
    affordable = reserved_per_used * sum(amounts)
    wasteful = bisect_left(amounts, True, key=lambda start: _reserved(amounts, start) > affordable)
    return rounded_up(amounts[wasteful - 1])


def _reserved(amounts: Iterable[int], start: int) -> int:
    return sum(max(amount, start) for amount in amounts)
