"""A client's looks at the state folder. Any of them can hang, so each is made by a thread of its own."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar, cast

from msgspec import Struct

from pilotage.core.errors import FolderUnavailableError
from pilotage.store.faults import RETRY_SECONDS, folder_error
from pilotage.store.folder import Access, StateFolder, load_json
from pilotage.store.ownership import Claim, Owner, read_claim

T = TypeVar("T")
_HANGS_AFTER = 2.0


class Sight(Struct, frozen=True):
    claim: Claim | None
    """Of a matcher that may be alive."""
    owner: Owner | None
    """The matcher that has come up."""
    access: Access | None
    has_store: bool


def look_at(folder: StateFolder) -> Sight:
    has_store, claim = folder.has_store(), read_claim(folder)
    return Sight(
        claim if claim and claim.may_be_alive else None,
        load_json(folder.owner, Owner),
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
        if not self._ended.wait(seconds):
            if time.monotonic() - self._began > _HANGS_AFTER:
                self.obstacle = f"the state folder {self._folder} hangs"
            return False
        if not isinstance(self._error, FolderUnavailableError):
            return True
        self.obstacle = str(self._error)
        time.sleep(min(seconds, RETRY_SECONDS))
        self._start()
        return False

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return cast(T, self._value)

    def _start(self) -> None:
        self._value: T | None = None
        self._error: Exception | None = None
        self._began, self._ended = time.monotonic(), threading.Event()
        threading.Thread(target=self._run, name="pilotage-folder", daemon=True).start()

    def _run(self) -> None:
        try:
            self._value = self._step()
        except OSError as error:
            self._error = folder_error(f"cannot read the state folder {self._folder}", error)
        except Exception as error:
            self._error = error
        self._ended.set()
