"""A state folder in memory, on a shared file system whose calls can hang or fail."""

import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from pilotage.core.protocol.messages import AttemptKey, Report
from pilotage.core.results import KeyedResult
from pilotage.harness.simulator.timeline import Timeline
from pilotage.store.folder import Access, StateFolder
from pilotage.store.pilot_files import SpoolContents
from pilotage.store.result_spool import SpooledResults

T = TypeVar("T")
_HANGS = (0.1, 0.1, 0.7, 1.5, 5.0)


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class FakeFolder(StateFolder):
    """What is in the folder, and how badly its file system behaves."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(Path("/state"))
        self.timeline = timeline
        self.published: Access | None = None
        self.cancels: dict[str, list[AttemptKey]] = {}
        """For each pilot that has a lease."""
        self.spooled: dict[Path, Report | SpooledResults] = {}
        self.spooled_at: dict[AttemptKey, float] = {}
        """When each result first reached the spool."""
        self.hangs = self.failures = 0.0
        """The chance that a call hangs, and that it fails."""
        self.broken_call = ""
        """A kind of call that fails every time."""
        self.full_until = 0.0

    @property
    def is_full(self) -> bool:
        return self.timeline.now < self.full_until

    def read_access(self) -> Access | None:
        return self.published

    def add_to_spool(self, content: Report | SpooledResults) -> None:
        self.spooled[Path(os.urandom(8).hex())] = content
        for key, _ in content.results:
            self.spooled_at.setdefault(key, self.timeline.now)

    def heal(self) -> None:
        self.hangs, self.failures, self.broken_call = 0.0, 0.0, ""


class FakePilotFiles:
    """One process's view of the folder. With `block`, a call that hangs holds its caller up."""

    def __init__(self, folder: FakeFolder, block: Callable[[float], None] | None = None) -> None:
        self._folder, self._timeline, self._block = folder, folder.timeline, block
        self._who = "the matcher's" if block else "a pilot's"
        self.fails_until = 0.0

    def draw_hang(self, what: str, weight: float = 1.0) -> float:
        """Returns for how many seconds a call hangs."""
        if not (self._folder.hangs and self._timeline.chance(self._folder.hangs * weight)):
            return 0.0
        seconds = self._timeline.random.choice(_HANGS)
        self._timeline.reach(f"{self._who} {what} hangs", f"{seconds}s")
        return seconds

    def fails(self, what: str, weight: float = 1.0) -> bool:
        """Lets a call hang, and says whether it fails. Rare calls have more weight, to get faults too."""
        if self._block and (seconds := self.draw_hang(what, weight)):
            self._block(seconds)
        is_certain = self._timeline.now < self.fails_until or what == self._folder.broken_call
        chance = 1.0 if is_certain else self._folder.failures * weight
        if fails := bool(chance) and self._timeline.chance(chance):
            self._timeline.reach(f"{self._who} {what} fails")
        return fails

    def call(self, what: str, weight: float = 1.0) -> None:
        if self.fails(what, weight):
            raise os_error(errno.EIO)

    def renew_lease(self, pilot: str) -> list[AttemptKey] | None:
        self.call("lease renewal", 3)
        cancels = self._folder.cancels.get(pilot)
        self._folder.cancels.setdefault(pilot, [])
        return cancels

    def revoke_lease(self, pilot: str) -> None:
        self.call("lease revocation", 6)
        self._folder.cancels.pop(pilot, None)

    def leave_cancels(self, pilot: str, keys: list[AttemptKey]) -> None:
        self.call("write of cancels", 6)
        if pilot not in self._folder.cancels:
            raise os_error(errno.ENOENT)
        self._folder.cancels[pilot] = keys

    def spool_results(self, pilot: str, results: list[KeyedResult]) -> None:
        self._spool(SpooledResults(pilot, results))

    def spool_report(self, report: Report) -> None:
        self._spool(report)

    def read_spool(self) -> SpoolContents:
        contents, spooled = SpoolContents(), self._folder.spooled.items()
        if self.fails("read of the spool"):
            contents.error = os_error(errno.EIO)
        else:
            contents.reports = {path: each for path, each in spooled if isinstance(each, Report)}
            contents.results = {path: each for path, each in spooled if isinstance(each, SpooledResults)}
        return contents

    def delete_spooled(self, path: Path) -> None:
        self.call("deletion from the spool", 2)
        self._folder.spooled.pop(path, None)

    def _spool(self, content: Report | SpooledResults) -> None:
        self.call("write to the spool", 3)
        if self._folder.is_full:
            raise os_error(errno.ENOSPC)
        self._timeline.reach("a pilot spools", [key for key, _ in content.results])
        self._folder.add_to_spool(content)


class FakeBackground(Generic[T]):
    """A `Background` that takes `seconds`. `block` is called if its caller waits for it in vain."""

    value: T | None = None
    error: Exception | None = None

    def __init__(
        self, call: Callable[[], T], timeline: Timeline, seconds: float, block: Callable[[float], None]
    ) -> None:
        self._call, self._timeline, self._block = call, timeline, block
        self._done_at, self._has_run = timeline.now + seconds, False
        if seconds:  # Either the request or the answer is slow.
            timeline.after(timeline.random.choice((0, seconds)), self._run)
        else:
            self._run()

    def is_done(self, wait: float | None = 0.0) -> bool:
        if wait and self._timeline.now < self._done_at:
            self._block(wait)
        return self._timeline.now >= self._done_at and self._has_run

    def _run(self) -> None:
        try:
            self.value = self._call()
        except OSError as error:
            self.error = error
        self._has_run = True
