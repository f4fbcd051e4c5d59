"""Failures that a user can cause or mend. Each carries the exit code that a command ends with."""


class PilotageError(Exception):
    """The base of every error that Pilotage explains instead of showing a traceback."""

    exit_code = 3


class InputError(PilotageError, ValueError):
    """Bad usage or input. Nothing was submitted."""

    exit_code = 2


class UnreachableError(PilotageError):
    """The matcher or the batch system cannot be reached or started."""


class StoreError(PilotageError):
    """The state folder is full, damaged, unreadable or of a newer version."""


class FolderOwnedError(StoreError):
    """Another matcher owns the state folder."""


class WaitTimeoutError(PilotageError, TimeoutError):
    """The jobs were not all final when the time given to wait had passed."""

    exit_code = 4
