"""A state folder's history in RADICAL's `.prof` format, and where its time went."""

import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from msgspec import Struct

from pilotage.core.model.resources import WHOLE
from pilotage.core.model.rows import GANG, AttemptRow
from pilotage.core.model.spec import Template
from pilotage.core.protocol.requests import JobPage, JobRow
from pilotage.core.text import printable

PHASES = ("waiting", "launching", "running", "cleaning")
_FILES = ("jobs.prof", "pilots.prof")
_SESSION = "pilotage"
_EVENTS_AT_ONCE = 100_000
_UNQUOTABLE = str.maketrans(',"', ";'")


class PhaseTime(Struct):
    """The time that all attempts together spent in one of the PHASES."""

    count: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    """Seconds times the CPUs that were asked for."""


class TimeBreakdown(Struct):
    """Where the pilots' time went."""

    phases: dict[str, PhaseTime]
    offered: float
    """CPU seconds of all pilots."""
    idle: float
    """Those of them that no attempt held."""


class PilotSpan(NamedTuple):
    """What a profile tells of one pilot."""

    id: str
    name: str
    cpus: float
    joined_at: float
    ended_at: float | None
    state: str
    reason: str | None


def write_profiles(
    folder: Path, created: dict[int, float], pilots: list[PilotSpan], pages: Iterable[JobPage], now: float
) -> list[Path]:
    """`created` has the time of each batch. Open pilots last until `now` or the last event, if that is later.

    Each attempt is an entity of its own, since RADICAL keeps one time for each state.
    """
    folder.mkdir(parents=True, exist_ok=True)
    uids = {pilot.id: f"pilot.{number}" for number, pilot in enumerate(pilots, 1)}
    first = last = min(*created.values(), *(pilot.joined_at for pilot in pilots), float("inf"))
    with _profile(folder / _FILES[0], first) as file:
        for page in pages:
            for job in page.jobs:
                for at, uid, state, note in _job_events(job, page, created, uids):
                    file.write(_line(at, "advance", uid, state, note))
                    last = max(last, at)
    with _profile(folder / _FILES[1], first) as file:
        for pilot in pilots:
            uid, end = uids[pilot.id], pilot.ended_at or max(now, last)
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
    ends = {row.number: row.freed_at or row.ended_at for row in reversed(job.attempts)}
    for row in job.attempts:
        if row.member == GANG:
            continue
        template = page.template_of(job, row)
        uid = f"job.{job.id}.{row.number}" + (f".{row.member}" if template.roles else "")
        queued = max(created.get(row.batch, row.matched_at), ends.get(row.number - 1) or 0)
        yield min(queued, row.matched_at), uid, "WAITING", f"cpus={_cpus(template, row):g} batch={row.batch}"
        yield row.matched_at, uid, "LAUNCHING", uids.get(row.pilot, "")
        if row.started_at is not None:
            yield row.started_at, uid, "RUNNING", ""
        if row.ended_at is not None:
            yield row.ended_at, uid, "CLEANING", ""
            yield row.freed_at or row.ended_at, uid, (row.outcome or "").upper(), row.reason or ""


def _cpus(template: Template, row: AttemptRow) -> float:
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


def break_down(paths: list[Path]) -> TimeBreakdown:
    """`paths` are those of `write_profiles`."""
    radical, (jobs, pilots) = load_radical(), paths
    phases = {name: PhaseTime() for name in PHASES}
    uses: dict[str, _PilotUse] = defaultdict(_PilotUse)
    for number, part in enumerate(_parts(jobs)):
        events, _ = radical.combine_profiles(radical.read_profiles([str(part), str(pilots)], sid=_SESSION))
        fields = map(itemgetter(radical.TIME, radical.UID, radical.STATE, radical.MSG), events)
        _add_up((event for event in fields if number == 0 or event[1].startswith("job.")), phases, uses)
        del events, fields
    totals = [use.offered_and_idle() for use in uses.values()]
    return TimeBreakdown(phases, sum(offered for offered, _ in totals), sum(idle for _, idle in totals))


def _parts(path: Path) -> Iterator[Path]:
    """A profile in pieces of whole attempts, since RADICAL keeps all that it reads in memory."""
    with open(path, "rb") as file, tempfile.TemporaryDirectory() as folder:
        part, head, lines = Path(folder, path.name), [next(file), next(file)], list[bytes]()
        for line in file:
            if len(lines) >= _EVENTS_AT_ONCE and line.split(b",")[5] == b"WAITING":
                part.write_bytes(b"".join(head + lines))
                yield part
                lines.clear()
            lines.append(line)
        part.write_bytes(b"".join(head + lines))
        yield part


def _add_up(
    events: Iterable[tuple[float, str, str, str]], phases: dict[str, PhaseTime], uses: dict[str, "_PilotUse"]
) -> None:
    entered: dict[str, tuple[float, str]] = {}
    cpus: dict[str, float] = {}
    hosts: dict[str, str] = {}
    for at, uid, state, note in events:
        if state in ("WAITING", "ACTIVE"):
            cpus[uid] = float(note.split()[0].removeprefix("cpus="))
        if uid in entered and (phase := phases.get(entered[uid][1].lower())):
            phase.count += 1
            phase.seconds += at - entered[uid][0]
            phase.cpu_seconds += (at - entered[uid][0]) * cpus[uid]
        entered[uid] = at, state
        if uid.startswith("pilot."):
            uses[uid].change(at, offered=cpus[uid] if state == "ACTIVE" else -cpus[uid])
        elif state == "LAUNCHING":
            hosts[uid] = note
            uses[note].change(at, held=cpus[uid])
        elif uid in hosts and state.lower() not in phases:
            uses[hosts.pop(uid)].change(at, held=-cpus[uid])


class _PilotUse:
    """How many CPUs one pilot offered over time, and how many of them attempts held."""

    def __init__(self) -> None:
        self._changes = array("d")

    def change(self, at: float, offered: float = 0, held: float = 0) -> None:
        self._changes.extend((at, offered, held))

    def offered_and_idle(self) -> tuple[float, float]:
        """In CPU seconds."""
        offered_seconds = idle_seconds = since = offered = held = 0.0
        for at, more_offered, more_held in sorted(zip(*(self._changes[n::3] for n in range(3)), strict=True)):
            offered_seconds += (at - since) * offered
            # Short jobs are handed out ahead of their turn, so more than is offered can be held.
            idle_seconds += (at - since) * max(offered - held, 0)
            since, offered, held = at, offered + more_offered, held + more_held
        return offered_seconds, idle_seconds
