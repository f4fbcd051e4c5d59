"""What submitting returns: handles that ask the client that made them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pilotage.control import JobControl
from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSequence, IdSet, Spans
from pilotage.progress import Duration
from pilotage.records import JobRecord

# The kernel dates files by a clock that lags by up to this.
_TICK = 0.01
EMPTY_BATCH = 0
"""The number of a batch with no jobs, of which the state folder never hears."""


@dataclass(frozen=True)
class Job:
    """One submitted job."""

    client: JobControl = field(repr=False)
    id: int

    def record(self) -> JobRecord:
        """As it is now."""
        return self.client.job(self.id)

    def wait(self, timeout: Duration | None = None, *, check: bool = False) -> JobRecord:
        """Its record once it is final, or with `check` Done. A TimeoutError leaves the job as it is."""
        self.client.wait(self.id, timeout, check=check)
        return self.record()

    def result(self, timeout: Duration | None = None) -> Any:
        """What its call returned, once it is final. Raises what the call raised."""
        return self.client.result(self.id, timeout)

    def cancel(self) -> bool:
        """False if it was final already."""
        return self.client.cancel(self.id) > 0

    def hold(self) -> bool:
        """False if it was final or held already."""
        return self.client.hold(self.id) > 0

    def release(self) -> bool:
        """False if it was not held."""
        return self.client.release(self.id) > 0

    def modify(self, **changes: Any) -> bool:
        """Takes what `Client.modify` does. False if it is Done."""
        return self.client.modify(self.id, **changes) > 0

    def retry(self, *, done: bool = False, **sizes: Any) -> bool:
        """False unless it was Failed, Killed or Skipped, or with `done` Done."""
        return self.client.retry(self.id, done=done, **sizes) > 0

    def logs(self, *, stderr: bool = False, attempt: int | None = None, container: str | None = None) -> str:
        """Its output so far, as UTF-8. `Client.logs` gives the bytes, and can follow."""
        pieces = self.client.logs(self.id, stderr=stderr, attempt=attempt, container=container)
        return b"".join(pieces).decode(errors="replace")

    def why(self) -> str:
        return self.client.why(self.id)


@dataclass(frozen=True, eq=False)
class Batch:
    """The jobs of one submission, in ID order. Those of `map` are in the order of its items."""

    client: JobControl = field(repr=False)
    number: int
    ids: IdSet
    notes: tuple[str, ...] = field(default=(), repr=False)
    """The lines that `submit --resume` prints: what runs again and why, and what was compared."""
    order: Spans | None = field(default=None, repr=False)
    """Its IDs by position, if they need not ascend."""

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Job]:
        return (Job(self.client, job) for span in self._spans for job in range(*span))

    def __getitem__(self, position: int) -> Job:
        return Job(self.client, IdSequence(self._spans).id_at(range(len(self))[position]))

    @property
    def _spans(self) -> Spans:
        return self.order or self.ids.spans()

    def records(self) -> list[JobRecord]:
        records = self.client.jobs(self.ids, batch=self.number) if self.ids else ()
        positions = IdSequence(self._spans)
        return sorted(records, key=lambda record: positions.position_of(record.id))

    def results(self, timeout: Duration | None = None) -> list[Any]:
        """What its calls returned, once all are final. Raises what the first one that failed raised."""
        from pilotage.calls.results import result_of

        if len(records := self.wait(timeout)) < len(self):
            raise InputError(f"some jobs of batch {self.number} have been forgotten, with their results")
        return [result_of(self.client, record) for record in records]

    def wait(self, timeout: Duration | None = None, *, check: bool = False) -> list[JobRecord]:
        """The records once all are final. With `check`, a `JobError` unless all are Done."""
        self.client.wait(self.ids, timeout, check=check)
        time.sleep(_TICK)  # A resume must not take a file that the caller writes next for the last job's.
        return self.records()

    def as_completed(self, timeout: Duration | None = None) -> Iterator[JobRecord]:
        return self.client.as_completed(self.ids, timeout)

    def cancel(self) -> int:
        return self.client.cancel(self.ids)

    def hold(self) -> int:
        return self.client.hold(self.ids)

    def release(self) -> int:
        return self.client.release(self.ids)

    def modify(self, **changes: Any) -> int:
        return self.client.modify(self.ids, **changes)
