"""A state folder's history in RADICAL's `.prof` format, and where its time went."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from msgspec import Struct

from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.requests import JobPage, JobRow, Selector
from pilotage.core.resources import WHOLE
from pilotage.core.rows import GANG, Attempt
from pilotage.core.spec import Template
from pilotage.core.text import printable

PHASES = ("waiting", "launching", "running", "cleaning")
_FILES = ("jobs.prof", "pilots.prof")
_SESSION = "pilotage"
_UNQUOTABLE = str.maketrans(',"', ";'")


class Phase(Struct):
    count: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    """Seconds times the CPUs that were asked for."""


class Breakdown(Struct):
    phases: dict[str, Phase]
    offered: float
    """CPU seconds of all pilots."""
    idle: float
    """Those of them that no attempt held."""


def write_profiles(client: Client, folder: Path) -> list[Path]:
    """Each attempt is an entity of its own, since RADICAL keeps one time for each state."""
    created = {batch.batch: batch.created_at for batch in client.batches()}
    if not created:
        raise InputError(f"nothing has been submitted to {client.folder}")
    folder.mkdir(parents=True, exist_ok=True)
    pilots = list(client.pilots())
    uids = {pilot.id: f"pilot.{number}" for number, pilot in enumerate(pilots, 1)}
    first = last = min(*created.values(), *(pilot.joined_at for pilot in pilots), float("inf"))
    with _profile(folder / _FILES[0], first) as file:
        for page in client.pages(Selector()):
            for job in page.jobs:
                for at, uid, state, note in _job_events(job, page, created, uids):
                    file.write(_line(at, "advance", uid, state, note))
                    last = max(last, at)
    status = client.status()
    with _profile(folder / _FILES[1], first) as file:
        for pilot in pilots:
            uid, end = uids[pilot.id], pilot.ended_at or (status.as_of if status.matcher.alive else last)
            file.write(
                _line(pilot.joined_at, "advance", uid, "ACTIVE", f"cpus={pilot.cpus} name={pilot.name}")
            )
            state = "OPEN" if pilot.ended_at is None else pilot.state.upper()
            file.write(_line(max(end, pilot.joined_at), "advance", uid, state, pilot.reason or ""))
    return [folder / name for name in _FILES]


@contextmanager
def _profile(path: Path, start: float) -> Iterator[TextIO]:
    with open(path, "w", encoding="utf-8") as file:
        file.write("#time,event,comp,thread,uid,state,msg\n")
        # Every time is on the matcher's clock already, and the mode `sys` asks for no correction.
        file.write(_line(start, "sync_abs", "", "", f"matcher:127.0.0.1:{start:.7f}:{start:.7f}:sys"))
        yield file


def _line(at: float, event: str, uid: str, state: str, note: str) -> str:
    return f"{at:.7f},{event},{_SESSION},main,{uid},{state},{printable(note).translate(_UNQUOTABLE)}\n"


def _job_events(
    job: JobRow, page: JobPage, created: dict[int, float], uids: dict[str, str]
) -> Iterator[tuple[float, str, str, str]]:
    template = page.parts[job.part][1]
    ends = {row.number: row.freed_at or row.ended_at for row in reversed(job.attempts)}
    for row in job.attempts:
        if row.member == GANG:
            continue
        uid = f"job.{job.id}.{row.number}" + (f".{row.member}" if template.roles else "")
        queued = max(created.get(row.batch, row.matched_at), ends.get(row.number - 1) or 0)
        yield min(queued, row.matched_at), uid, "WAITING", f"cpus={_cpus(template, row):g} batch={row.batch}"
        yield row.matched_at, uid, "LAUNCHING", uids.get(row.pilot, "")
        if row.started_at is not None:
            yield row.started_at, uid, "RUNNING", ""
        if row.ended_at is not None:
            yield row.ended_at, uid, "CLEANING", ""
            yield row.freed_at or row.ended_at, uid, (row.outcome or "").upper(), row.reason or ""


def _cpus(template: Template, row: Attempt) -> float:
    is_member = row.member < sum(role.replicas for role in template.roles)
    return (template.role_of(row.member)[0] if is_member else template.needs).resources.cpus / WHOLE


def load_radical() -> Any:
    """Left to itself, the import patches `os.fork` and makes a folder in the user's home."""
    with tempfile.TemporaryDirectory() as base:
        changes = {"RADICAL_UTILS_NO_ATFORK": "1", "RADICAL_BASE": base}
        before = {name: os.environ[name] for name in changes if name in os.environ}
        os.environ.update(changes)
        try:
            import radical.utils
        finally:
            for name in changes:
                del os.environ[name]
            os.environ.update(before)
    return radical.utils


def break_down(paths: list[Path]) -> Breakdown:
    radical = load_radical()
    events, _ = radical.combine_profiles(radical.read_profiles(list(map(str, paths)), sid=_SESSION))
    phases = {name: Phase() for name in PHASES}
    entered: dict[str, tuple[float, str]] = {}
    cpus: dict[str, float] = {}
    hosts: dict[str, str] = {}
    pilots: dict[str, _PilotUse] = defaultdict(_PilotUse)
    for event in events:
        at, uid, state, note = (
            event[field] for field in (radical.TIME, radical.UID, radical.STATE, radical.MSG)
        )
        if state in ("WAITING", "ACTIVE"):
            cpus[uid] = float(note.split()[0].removeprefix("cpus="))
        if uid in entered and (phase := phases.get(entered[uid][1].lower())):
            phase.count += 1
            phase.seconds += at - entered[uid][0]
            phase.cpu_seconds += (at - entered[uid][0]) * cpus[uid]
        entered[uid] = at, state
        if event[radical.ENTITY] == "pilot":
            pilots[uid].change(at, offered=cpus[uid] if state == "ACTIVE" else -cpus[uid])
        elif state == "LAUNCHING":
            hosts[uid] = note
            pilots[note].change(at, held=cpus[uid])
        elif uid in hosts and state.lower() not in phases:
            pilots[hosts.pop(uid)].change(at, held=-cpus[uid])
    uses = pilots.values()
    return Breakdown(phases, sum(use.offered_seconds for use in uses), sum(use.idle_seconds for use in uses))


class _PilotUse:
    def __init__(self) -> None:
        self.offered_seconds = self.idle_seconds = self._since = self._offered = self._held = 0.0

    def change(self, at: float, offered: float = 0, held: float = 0) -> None:
        self.offered_seconds += (at - self._since) * self._offered
        # Short jobs are handed out ahead of their turn, so more than is offered can be held.
        self.idle_seconds += (at - self._since) * max(self._offered - self._held, 0)
        self._since, self._offered, self._held = at, self._offered + offered, self._held + held
