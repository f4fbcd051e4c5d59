"""The promises that hold whatever the fault, checked against what the payloads themselves wrote down."""

from collections import Counter
from collections.abc import Iterable, Set
from pathlib import Path
from typing import NamedTuple

from pilotage.core.model.states import FINAL
from pilotage.records import JobRecord

FINAL_LABELS = frozenset(state.label for state in FINAL)
RECORD_LAUNCH = (
    'echo "$PILOTAGE_JOB_ID $PILOTAGE_ATTEMPT $PPID $$ -$PILOTAGE_ROLE$PILOTAGE_RANK" >> launches; '
)
"""The beginning of every payload."""


class BrokenPromise(Exception):
    """A promise was not kept."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise BrokenPromise(otherwise)


class PayloadLaunch(NamedTuple):
    """What a payload wrote down as it started."""

    job: int
    attempt: int
    worker: int
    pid: int
    member: str


def read_launches(folder: Path) -> list[PayloadLaunch]:
    path = folder / "launches"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [
        PayloadLaunch(int(job), int(attempt), int(worker), int(pid), member)
        for job, attempt, worker, pid, member in map(str.split, lines)
    ]


def audit(acknowledged: Set[int], jobs: Iterable[JobRecord], launches: list[PayloadLaunch]) -> None:
    counts = Counter((launch.job, launch.attempt, launch.member) for launch in launches)
    for (job_id, number, _), count in counts.items():
        expect(count == 1, f"attempt {number} of job {job_id} was launched {count} times")
    ran, found = {key[:2] for key in counts}, set()
    for job in jobs:
        found.add(job.id)
        expect(job.state in FINAL_LABELS, f"job {job.id} is stuck in {job.state}")
        _check_results(job, ran)
        for each in job.attempts:
            times = [at for at in (each.matched_at, each.started_at, each.ended_at) if at is not None]
            expect(times == sorted(times), f"attempt {each.number} of job {job.id} has a negative duration")
    expect(acknowledged <= found, f"jobs were lost: {sorted(acknowledged - found)[:10]}")
    expect(found <= acknowledged, f"jobs appeared that nobody submitted: {sorted(found - acknowledged)[:10]}")


def _check_results(job: JobRecord, ran: Set[tuple[int, int]]) -> None:
    accepted = [attempt.number for attempt in job.attempts if attempt.outcome == "succeeded"]
    expect(len(accepted) <= 1, f"job {job.id} was doubly accepted, in attempts {accepted}")
    expect(
        (job.state == "Done") == bool(accepted),
        f"job {job.id} is {job.state} with {len(accepted)} accepted results",
    )
    for number in accepted:
        expect(number == job.attempts[-1].number, f"job {job.id} was run again after it had succeeded")
        expect((job.id, number) in ran, f"job {job.id} is Done, but attempt {number} never ran")
