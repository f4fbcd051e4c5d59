"""What a scenario reports."""

from collections.abc import Iterator

from msgspec import Struct

from pilotage.records import JobRecord


class BrokenPromise(Exception):
    """A promise was not kept."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise BrokenPromise(otherwise)


class TimelineEntry(Struct, frozen=True):
    """Something that happened, and how long after the scenario began."""

    seconds: float
    text: str


class ScenarioResult(Struct, frozen=True):
    """One line of `pilotage repro --json`."""

    scenario: str
    passed: bool
    recovery_seconds: float | None = None
    """From the fault until it was made good."""
    problem: str | None = None
    timeline: list[TimelineEntry] = []


def history(job: JobRecord) -> Iterator[tuple[float, str]]:
    """What the matcher has on record, with the time of day of each step."""
    for attempt in job.attempts:
        yield attempt.matched_at, f"job {job.id} Matched to {attempt.pilot} (attempt {attempt.number})"
        if attempt.started_at is not None:
            yield attempt.started_at, f"job {job.id} Running"
        if attempt.ended_at is not None:
            state = job.state if attempt is job.attempts[-1] else "Waiting"
            reason = f": {attempt.reason}" if attempt.reason else ""
            yield attempt.ended_at, f"job {job.id} {state}, its attempt {attempt.outcome}{reason}"
