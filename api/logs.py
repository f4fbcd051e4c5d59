"""Jobs' kept output, as `logs` gives it."""

import time
from collections.abc import Callable, Iterator

from pilotage.core.errors import InputError, UnreachableError
from pilotage.core.output import STDERR, STDOUT
from pilotage.core.requests import JobPage, JobRow, Selector
from pilotage.core.rows import GANG, Attempt
from pilotage.core.spec import Role, Template
from pilotage.core.states import FINAL, REPLACED
from pilotage.core.text import printable
from pilotage.store.folder import StateFolder
from pilotage.store.segment_reader import Cursor, Frame, SegmentReader, key_of

_FOLLOW_SECONDS = 0.1
_MATCHER_PATIENCE = 10.0


class LogReader:
    def __init__(
        self,
        folder: StateFolder,
        pages: Callable[[Selector], Iterator[JobPage]],
        *,
        stderr: bool,
        attempt: int | None = None,
        container: str | None = None,
    ) -> None:
        self._segments = SegmentReader(folder.output)
        self._pages = pages
        self._kind = STDERR if stderr else STDOUT
        self._attempt, self._container = attempt, container

    def read(self, jobs: Selector) -> Iterator[bytes]:
        with self._segments:
            found = False
            for job, template in self._jobs(jobs):
                for row in self._rows(job, template):
                    found = True
                    yield from self._data(row, template, self._segments.frames(row))
            if self._attempt is not None and not found:
                raise InputError(f"there is no attempt {self._attempt}")

    def tail(self, job: Selector, size: int) -> bytes:
        tail = b""
        with self._segments:
            for found, template in self._jobs(job):
                # The member that failed has more to say than those that were stopped for it.
                for row in sorted(
                    self._rows(found, template), key=lambda row: row.outcome in ("cancelled", "succeeded")
                ):
                    for data in self._data(row, template, self._segments.backwards(row)):
                        tail = data + tail
                        if len(tail) >= size:
                            break
                    if tail:
                        break
        return tail[-size:]

    def follow(self, jobs: Selector, is_stale: Callable[[], bool]) -> Iterator[bytes]:
        """One job after another, each until it is final, through any new attempts."""
        with self._segments:
            for job, template in self._jobs(jobs):
                cursors: dict[tuple[int, int, int], Cursor] = {}
                rows, heard = self._rows(job, template), time.monotonic()
                while True:
                    self._segments.refresh()
                    for row in rows:
                        cursor = cursors.setdefault(key_of(row), Cursor(row))
                        yield from self._data(row, template, self._segments.new_frames(row, cursor))
                    over = all(row.ended_at is not None for row in rows)
                    if over and (job.state in FINAL or (rows and self._attempt is not None)):
                        break
                    if not is_stale():
                        heard = time.monotonic()
                    elif time.monotonic() - heard > _MATCHER_PATIENCE:
                        raise UnreachableError(
                            f"no matcher is running, so job {job.id} cannot be followed to its end"
                        )
                    time.sleep(_FOLLOW_SECONDS)
                    following = {row.number for row in rows if row.ended_at is None}
                    job, template = next(self._jobs(Selector([(job.id, job.id + 1)])))
                    ended_meanwhile = [
                        row for row in job.attempts if row.number in following and row.member != GANG
                    ]
                    rows = self._rows(job, template)
                    rows = [
                        row for row in ended_meanwhile if key_of(row) in cursors and row not in rows
                    ] + rows

    def _jobs(self, jobs: Selector) -> Iterator[tuple[JobRow, Template]]:
        """Each with the template of the attempt to be read. A replaced job counts only if it is named."""
        is_named = jobs.ids is not None or jobs.batch is not None
        for page in self._pages(jobs):
            for job in page.jobs:
                if job.reason == REPLACED and not is_named:
                    continue
                number = self._number(job)
                shown = [row for row in job.attempts if row.number == number]
                yield job, page.template_of(job, shown[-1]) if shown else page.parts[job.part][1]

    def _number(self, job: JobRow) -> int:
        # An attempt that was handed back never ran, so it does not hide the one before it.
        numbers = (row.number for row in job.attempts if row.outcome != "returned")
        return self._attempt or max(numbers, default=0)

    def _rows(self, job: JobRow, template: Template) -> list[Attempt]:
        if self._container is not None and self._container not in (names := _container_names(template)):
            has = f"it has {', '.join(names)}" if names else "it is no pod or gang"
            raise InputError(f"job {job.id} has no container named {printable(self._container)}: {has}")
        number = self._number(job)
        rows = [row for row in job.attempts if row.number == number and row.member != GANG]
        if template.roles and self._container is not None:
            return [row for row in rows if self._container in _names_in(template.role_of(row.member)[0])]
        return rows

    def _data(self, row: Attempt, template: Template, frames: Iterator[Frame]) -> Iterator[bytes]:
        role = template.role_of(row.member)[0].name if template.roles else None
        for frame in frames:
            kind, _, container = frame.stream.partition(":")
            if kind == self._kind and self._container in (None, container, role):
                yield self._segments.data(row, frame)


def _container_names(template: Template) -> list[str]:
    pod = template.program.pod
    if pod is not None:
        return pod.container_names()
    return [*dict.fromkeys(name for role in template.roles for name in _names_in(role))]


def _names_in(role: Role) -> list[str]:
    return [role.name, *(role.program.pod.container_names() if role.program.pod else ())]
