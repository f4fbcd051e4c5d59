"""Checks that the matcher's memory agrees with its store, and its indexes with the jobs' states."""

from pilotage.core.model.states import ACTIVE, State
from pilotage.harness.simulator.timeline import require
from pilotage.matcher.machine import Matcher

_STORED, _OWNED = "memory equals store", "every job has an owner"


def check_stored(machine: Matcher) -> None:
    stored, jobs = machine.jobs.archive.snapshot(), machine.jobs
    rows = [
        row
        for _, attempt in sorted(machine.granting.open.items())
        for row in (attempt.summary, *(member.row for member in attempt.members))
        if row is not None
    ]
    pilots = {pilot.id: pilot.row for pilot in machine.pilots.live.values()}
    require(stored.counters == jobs.counters, _STORED, "counters")
    require(stored.ledgers == jobs.ledgers, _STORED, "ledgers")
    require(sorted(stored.attempts, key=lambda row: (row.job, row.member)) == rows, _STORED, "attempts")
    require({row.id: row for row in stored.pilots} == pilots, _STORED, "pilots")
    ids = range(1, jobs.counters.job + 1)
    for column, mine in zip(stored.columns.stored_order, jobs.columns.stored_order, strict=True):
        require([*map(column.get, ids)] == [*map(mine.get, ids)], _STORED, "columns")


def check_indexes(machine: Matcher) -> None:
    jobs, attempts = machine.jobs, machine.granting.open
    states = {job: jobs.state(job) for job in range(1, jobs.counters.job + 1)}
    buckets = machine.queue.buckets.values()
    queued = sorted([*machine.queue.delayed, *(job for bucket in buckets for job in bucket.ids)])
    waiting = [job for job, state in states.items() if state is State.WAITING and job not in attempts]
    require(queued == waiting, _OWNED, (queued, waiting))
    require(all(bucket.count == len(bucket.ids) for bucket in buckets), _OWNED, "a bucket's count")
    held = [job for job in waiting if jobs.columns.holds.get(job)]
    require(not held, "held jobs never start", held)
    active = [job for job, state in states.items() if state in ACTIVE]
    owned = sorted(job for job, attempt in attempts.items() if not attempt.abandoned)
    require(active == owned, _OWNED, (active, owned))
