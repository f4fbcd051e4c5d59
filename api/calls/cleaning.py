"""Deleting the pickles and results of jobs that have been forgotten."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from pilotage.calls.files import PICKLES, RESULTS, UNQUEUED
from pilotage.connection.channel import Channel
from pilotage.connection.paging import batch_views, selected_ids
from pilotage.core.protocol.requests import Selector

_LONGEST_SUBMISSION = 86400.0


def delete_forgotten_calls(channel: Channel) -> None:
    """The files are listed before the jobs, so that those of a submission that comes between are safe."""
    calls, on_folder = channel.folder.calls, channel.connector.on_folder
    pickles, results = on_folder(partial(_files, calls))
    if not (pickles or results):
        return
    named = {view.batch.source.rpartition("/")[2] for view in batch_views(channel)}
    jobs = selected_ids(channel, Selector())
    unused = [path for path in pickles if path.name not in named]
    unused += [path.with_suffix(UNQUEUED) for path in unused]
    unused += [path for path in results if path.stem.isdecimal() and int(path.stem) not in jobs]
    on_folder(partial(_delete, unused))


def _files(calls: Path) -> tuple[list[Path], list[Path]]:
    pickles = [path for path in calls.glob(f"*{PICKLES}") if not _is_being_submitted(path)]
    return pickles, list(calls.glob(f"{RESULTS}/*"))


def _is_being_submitted(pickles: Path) -> bool:
    """A program that was killed while it submitted has left its mark for good."""
    with suppress(FileNotFoundError):
        is_marked = pickles.with_suffix(UNQUEUED).exists()
        return is_marked and time.time() - os.path.getmtime(pickles) < _LONGEST_SUBMISSION
    return False


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
