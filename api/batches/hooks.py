"""How batches' hooks have fared, from the store's rows and the files that their runs leave."""

import math
import os
import time
from collections.abc import Callable
from functools import partial

from pilotage.connection.channel import Channel
from pilotage.core.model.hooks import HookPhase
from pilotage.core.model.ids import IdSet
from pilotage.core.protocol.requests import FindHooks, HookView
from pilotage.records import HookRecord
from pilotage.store.folder import StateFolder
from pilotage.store.hook_files import HookFiles

_POLL_SECONDS = 0.05
_NOTICE_SECONDS = 2.0
# A matcher that has just left may have started a hook that has yet to show.
_START_WITHOUT_MATCHER = 2.0


def hook_record(channel: Channel, view: HookView) -> HookRecord:
    return channel.connector.on_folder(partial(_record, channel.folder, view))


def await_hooks(
    channel: Channel,
    ids: IdSet,
    timeout: float | None = None,
    on_notice: Callable[[str], None] | None = None,
    states: tuple[str, ...] = ("due", "running"),
) -> list[HookRecord]:
    """The hooks of the batches of these jobs, once none is in one of `states`, or none will leave them."""
    began, spans = time.monotonic(), [(ids.first(), ids.last() + 1)] if ids else []
    while True:
        views = channel.read(FindHooks(spans), list[HookView])
        records = [hook_record(channel, view) for view in views if ids & IdSet(view.ids)]
        waited = time.monotonic() - began
        patience = (
            channel.settings.start_timeout if channel.connector.answered_live else _START_WITHOUT_MATCHER
        )
        left = [
            each for each in records if each.state in states and (each.state != "due" or waited < patience)
        ]
        if not left or waited >= (math.inf if timeout is None else timeout):
            return records
        if on_notice and waited > _NOTICE_SECONDS:
            on_notice(f"Waiting for the --on-end of batch {left[0].batch}.")
            on_notice = None
        time.sleep(min(_POLL_SECONDS + waited / 10, 1.0))


def _record(folder: StateFolder, view: HookView) -> HookRecord:
    row, line = view.row, os.fsdecode(view.row.hook.line)
    is_armed = row.phase is HookPhase.ARMED
    if is_armed and view.has_ended and not row.is_due:
        return HookRecord(row.batch, line, "due")
    if row.end is None:
        return HookRecord(row.batch, line, "waiting" if is_armed else "dropped")
    files = HookFiles(folder, row)
    if (run := files.read()) is None:
        if row.is_due:
            return HookRecord(row.batch, line, "due")
        return HookRecord(row.batch, line, "unknown", "its files have been deleted")
    state = "running" if not run.is_over else "failed" if run.problem else "succeeded"
    return HookRecord(row.batch, line, state, run.problem, run.exit_code, os.fsdecode(files.output))
