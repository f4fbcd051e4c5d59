"""`pilotage forget`: which batches are meant, and dropping them one by one."""

import shutil
from collections.abc import Iterable
from functools import partial
from typing import Protocol, TypeAlias

from msgspec import Struct

from pilotage.batches.hooks import await_hooks
from pilotage.calls.cleaning import delete_forgotten_calls
from pilotage.connection.channel import Channel
from pilotage.connection.paging import batch_views
from pilotage.core.errors import InputError
from pilotage.core.model.ids import IdSet, Spans
from pilotage.core.model.states import UNFINISHED
from pilotage.core.protocol.requests import BatchView, Forget
from pilotage.core.text import printable
from pilotage.core.units import plural
from pilotage.handles import EMPTY_BATCH
from pilotage.inputs.options.values import plain
from pilotage.selection import selector
from pilotage.store.hook_files import hook_folders


class HasNumber(Protocol):
    """A batch's handle."""

    @property
    def number(self) -> int: ...


Batches: TypeAlias = "int | str | HasNumber | Iterable[Batches]"
"""A batch's number or handle, a range as typed or "all", or several of these."""


class Forgotten(Struct):
    """What came of forgetting some batches."""

    batches: IdSet
    jobs: int = 0
    kept: list[str] = []
    """For "all": why each of the others stays."""


def forget(channel: Channel, batches: Batches) -> Forgotten:
    """The oldest goes first, since the jobs that a later batch has resumed go with that one."""
    is_all = isinstance(batches, str) and batches.strip().lower() == "all"
    named = None if is_all else IdSet(_spans(batches))
    done, needed = Forgotten(IdSet()), IdSet()
    if not (is_all or named):
        return done
    with channel.session():
        for view in list(batch_views(channel)) if named is None else _named(channel, named):
            number, ids = view.batch.id, IdSet(view.batch.ids)
            try:
                if ids & needed:
                    raise InputError(f"batch {number} shares jobs with an earlier batch that stays")
                done.jobs += _forget_one(channel, view)
                done.batches.add(number, number + 1)
            except InputError as error:
                if not is_all:
                    raise InputError(f"{error}{_so_far(done)}") from None
                needed |= ids
                done.kept.append(str(error))
        _delete_hooks_output(channel)
        delete_forgotten_calls(channel)
    return done


def _delete_hooks_output(channel: Channel) -> None:
    """A batch also goes when a later one takes its last jobs along."""
    if folders := channel.connector.on_folder(partial(hook_folders, channel.folder)):
        listed = {view.batch.id for view in batch_views(channel)}
        for path in (path for path, batch in folders.items() if batch not in listed):
            channel.connector.on_folder(partial(shutil.rmtree, path, ignore_errors=True))


def _forget_one(channel: Channel, view: BatchView) -> int:
    dropped, is_gone = 0, False
    if view.hook:
        await_hooks(channel, IdSet(view.batch.ids), states=("due",))
    while not is_gone:
        step, is_gone = channel.call(Forget(view.batch.id), tuple[int, bool])
        dropped += step
    return dropped


def _named(channel: Channel, numbers: IdSet) -> list[BatchView]:
    """A range may have gaps. If one of several batches is unfinished, none is forgotten."""
    found = list(batch_views(channel, numbers.first(), numbers.last())) if numbers else []
    if not (found := [view for view in found if view.batch.id in numbers]) and numbers:
        raise InputError(f"there is no batch {str(numbers)[:80]}")
    for view in found if len(found) > 1 else ():
        if left := sum(view.counts.get(state, 0) for state in UNFINISHED):
            unfinished = plural(left, "unfinished job")
            raise InputError(f"batch {view.batch.id} still has {unfinished}, so nothing was forgotten")
    return found


def _so_far(done: Forgotten) -> str:
    return f". Forgotten before that: batch {done.batches}" if done.batches else ""


def _spans(batches: object) -> Spans:
    """A job's handle or a set of job IDs must not pass for the numbers of batches."""
    if getattr(batches, "number", None) == EMPTY_BATCH:
        return []
    if isinstance(number := plain(getattr(batches, "number", batches)), int) and not isinstance(number, bool):
        return [(number, number + 1)]
    if isinstance(batches, str | range) and (spans := selector(batches).ids) is not None:
        return spans
    if isinstance(batches, Iterable) and not isinstance(batches, str | bytes | IdSet):
        return [span for each in batches for span in _spans(each)]
    raise InputError(f"{printable(repr(batches), 80)} names no batches: give numbers, or a range like '1-5'")
