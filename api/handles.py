"""What submitting returns: handles that ask the client that made them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pilotage.control import JobControl
from pilotage.core.model.ids import IdSequence, IdSet
from pilotage.progress import Duration
from pilotage.records import JobRecord

# The kernel dates files by a clock that lags by up to this.
_TICK = 0.01


@dataclass(frozen=True)
class Job:
    """One submitted job."""

    client: JobControl = field(repr=False)
    id: int

    def record(self) -> JobRecord:
        """As it is now."""
        return self.client.job(self.id)

    def wait(self, timeout: Duration | None = None) -> JobRecord:
        """Its record once it is final, however it ended. A TimeoutError leaves the job as it is."""
        self.client.wait(self.id, timeout)
        return self.record()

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
    """The jobs of one submission, in ID order."""

    client: JobControl = field(repr=False)
    number: int
    ids: IdSet
    notes: tuple[str, ...] = field(default=(), repr=False)
    """The lines that `submit --resume` prints: what runs again and why, and what was compared."""

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Job]:
        return (Job(self.client, job) for job in self.ids)

    def __getitem__(self, position: int) -> Job:
        return Job(self.client, IdSequence(self.ids.spans()).id_at(range(len(self))[position]))

    def records(self) -> list[JobRecord]:
        return list(self.client.jobs(self.ids, batch=self.number))

    def wait(self, timeout: Duration | None = None) -> list[JobRecord]:
        """The records once all are final."""
        self.client.wait(self.ids, timeout)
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
