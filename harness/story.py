"""What a scenario is, and what it has to tell."""

from collections.abc import Iterator

from msgspec import Struct

from pilotage.records import JobRecord


class Broken(Exception):
    """A promise was not kept."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Broken(otherwise)


class Event(Struct, frozen=True):
    seconds: float
    text: str


class Story(Struct, frozen=True):
    scenario: str
    passed: bool
    recovery_seconds: float | None = None
    """From the fault until it was made good."""
    problem: str | None = None
    timeline: list[Event] = []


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
