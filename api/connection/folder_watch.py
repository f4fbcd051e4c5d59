"""A client's looks at the state folder. Any of them can hang, so each is made by a thread of its own."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar, cast

from msgspec import Struct

from pilotage.core.errors import FolderUnavailableError
from pilotage.core.process.background import Background
from pilotage.store.faults import RETRY_SECONDS, folder_error
from pilotage.store.folder import Access, StateFolder, load_json
from pilotage.store.ownership import Claim, FolderOwner, read_claim

T = TypeVar("T")
_HANGS_AFTER = 2.0


class FolderView(Struct, frozen=True):
    """What one look at the state folder has shown."""

    claim: Claim | None
    """The claim on the folder, if its matcher may be alive."""
    owner: FolderOwner | None
    """The matcher that has come up."""
    access: Access | None
    has_store: bool


def look_at(folder: StateFolder) -> FolderView:
    folder.check_trust()
    has_store, claim = folder.has_store(), read_claim(folder)
    return FolderView(
        claim if claim and claim.may_be_alive else None,
        load_json(folder.owner, FolderOwner),
        load_json(folder.access, Access),
        has_store,
    )


class FolderCall(Generic[T]):
    """One step on the folder, which is repeated for as long as it meets I/O errors and is waited for."""

    def __init__(self, folder: StateFolder, step: Callable[[], T]) -> None:
        self._folder, self._step = folder, step
        self.obstacle: str | None = None
        """Why it has not ended."""
        self._start()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended."""
        if not self._call.is_done(seconds):
            if time.monotonic() - self._began > _HANGS_AFTER:
                self.obstacle = f"the state folder {self._folder} hangs"
            return False
        if not isinstance(self._call.error, FolderUnavailableError):
            return True
        self.obstacle = str(self._call.error)
        time.sleep(min(seconds, RETRY_SECONDS))
        self._start()
        return False

    def result(self) -> T:
        if self._call.error is not None:
            raise self._call.error
        return cast(T, self._call.value)

    def _start(self) -> None:
        self._began, self._call = time.monotonic(), Background(self._run)

    def _run(self) -> T:
        try:
            return self._step()
        except OSError as error:
            raise folder_error(f"cannot read the state folder {self._folder}", error) from None
