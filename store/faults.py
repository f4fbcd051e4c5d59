"""The three ways in which the state folder fails: for a while, until someone makes room, or for good."""

import time
from collections.abc import Callable
from typing import TypeVar

from pilotage.core.errors import FolderUnavailableError, StoreError, is_out_of_room, is_passing

T = TypeVar("T")

RETRY_SECONDS = 0.25


class StoreUnwritableError(StoreError):
    """The folder can be read but not written, as on a full disk."""


class StoreDamagedError(StoreError):
    """What was read makes no sense. SQLite also says so of a read that failed, so see `Diagnosis`."""


def folder_error(what: str, error: OSError) -> StoreError:
    """`what` is a sentence such as "cannot read the state folder X"."""
    if is_passing(error):
        return FolderUnavailableError(f"{what}: {error.strerror}")
    cause = f"the disk or the quota is full ({error.strerror})" if is_out_of_room(error) else error.strerror
    return StoreUnwritableError(f"{what}: {cause}")


def retrying(folder: object, step: Callable[[], T], patience: float) -> T:
    """Repeat a step for as long as the folder fails in a way that passes, up to `patience` seconds."""
    deadline = time.monotonic() + patience
    while True:
        try:
            try:
                return step()
            except OSError as error:
                raise folder_error(f"cannot write in the state folder {folder}", error) from None
        except FolderUnavailableError:
            if time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)
