"""Opening attempts: taking the resources, writing the rows and sending the grants."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from zlib import crc32

from msgspec import structs
from msgspec.msgpack import decode, encode

from pilotage.core.model.ids import IdSet
from pilotage.core.model.resources import Resources
from pilotage.core.model.rows import GANG, AttemptRow, Part, Sizes
from pilotage.core.model.shares import AS_ASKED, Share, as_granted, first_guess, with_share
from pilotage.core.model.spec import Role, Template
from pilotage.core.model.states import ACTIVE, Outcome, State
from pilotage.core.protocol.messages import Description, GangPlan, Grant
from pilotage.core.results import Result
from pilotage.matcher.policy import gangs
from pilotage.matcher.state.jobs import Jobs
from pilotage.matcher.state.open_attempt import Member, OpenAttempt
from pilotage.matcher.state.pilot import Pilot
from pilotage.matcher.state.pilots import Pilots

_CACHED_ENVIRONMENTS = 32


class Granting:
    """Holds the open attempts: it opens one for each job that is matched, and restores them at a start."""

    def __init__(self, jobs: Jobs, pilots: Pilots, rows: list[AttemptRow]) -> None:
        self._jobs, self._pilots = jobs, pilots
        self.open: dict[int, OpenAttempt] = {}
        self.running: Counter[int | tuple[int, str]] = Counter()
        """Open attempts by batch, and by batch and name in a workflow."""
        self.ports: set[int] = set()
        for _, alike in groupby(sorted(rows, key=lambda row: (row.job, row.member)), lambda row: row.job):
            self._restore(list(alike))

    def grant(self, job: int, pilots: list[Pilot], now: float, prefetched: bool, share: Share) -> int:
        """Grants all members at once, each to its pilot. Returns how many bytes the job's row takes."""
        jobs = self._jobs
        indexed = jobs.part_of(job)
        part, ledger = indexed.part, jobs.ledgers.get(job)
        index, values = jobs.archive.values_of(indexed, job)
        restarts = ledger.attempts - ledger.returned if ledger else 0
        template, described, stored_share = part.template, part.id, b""
        if share != AS_ASKED:  # A pilot takes each size for a part of its own.
            template, stored_share = with_share(template, share), encode(share)
            described = -abs(hash((part.id, share.mem, share.time)))
        jobs.move(job, State.MATCHED)
        attempt = self._open(job, ledger.attempts + 1 if ledger else 1, part.batch, part, template)
        numbers: Sequence[int] = range(len(pilots))
        if part.template.spread:
            numbers = [number for number in numbers if not number or pilots[number] is not pilots[number - 1]]
        for number, (role, need) in zip(numbers, _members(template, numbers), strict=True):
            pilot = pilots[number]
            row = AttemptRow(
                job, attempt.number, number, pilot.id, part.batch, now, self._output_from(pilot, part.batch)
            )
            row.part, row.share = part.id, stored_share
            member = self._add_member(attempt, row, pilot, role, need, None)
            if member.devices:
                row.devices = encode(member.devices)
            jobs.save(row)
            orders = self._pilots.orders(pilot)
            member.granted_in = orders.serial
            orders.grants.append(
                Grant(
                    member.key, described, index, values, member.devices, prefetched, not restarts, restarts
                )
            )
            if described not in orders.parts:
                orders.parts[described] = self._describe(pilot, part, template)
        if part.template.roles:
            self._open_gang(attempt, pilots, now)
        return sum(map(len, values))

    def release(self, attempt: OpenAttempt) -> None:
        for member in gangs.startable(attempt):
            member.released = True
            if member.row.ended_at is None:
                self._pilots.orders_about(member).releases.append(member.key)

    def retime(self, attempt: OpenAttempt, time: Sizes) -> None:
        """Its rows get a part with this time limit, so that a matcher that starts anew knows it too."""
        jobs, attempt.is_resized = self._jobs, True
        for member in attempt.unended():
            row = member.row
            row.part = jobs.resized_part(jobs.part(row.part).part, time)
            jobs.save(row)
            attempt.template = as_granted(jobs.part(row.part).part.template, row.share)
            limit = attempt.template.needs.time_limit
            self._pilots.orders_about(member).time_limits.append((member.key, limit))

    def confirm(self, attempt: OpenAttempt, pilot: Pilot) -> None:
        if attempt.unconfirmed and pilot.id in attempt.unconfirmed:
            attempt.unconfirmed.remove(pilot.id)
            self.release(attempt)

    def end_member(self, member: Member, pilot: Pilot) -> None:
        member.attempt.remaining -= 1
        if member.attempt.unconfirmed:
            member.attempt.unconfirmed.discard(pilot.id)
        del pilot.members[member.key]
        pilot.suspects.pop(member.key, None)
        pilot.space.release(member.resources, member.devices)

    def close(self, attempt: OpenAttempt) -> None:
        del self.open[attempt.job]
        self.ports.discard(attempt.port)
        for key in attempt.counted_under:
            self.running[key] -= 1
            if not self.running[key]:
                del self.running[key]

    def hand_over(self, ids: IdSet, batch: int) -> None:
        """A resume has taken these jobs over, so those that run count against its `--max-running`."""
        for attempt in self.open.values():
            if attempt.job in ids:
                attempt.batch = batch
        self.running = Counter(key for attempt in self.open.values() for key in attempt.counted_under)

    def _open(self, job: int, number: int, batch: int, part: Part, template: Template) -> OpenAttempt:
        attempt = self.open[job] = OpenAttempt(job, number, batch, template, [], label=part.label)
        for key in attempt.counted_under:
            self.running[key] += 1
        return attempt

    def _add_member(
        self,
        attempt: OpenAttempt,
        row: AttemptRow,
        pilot: Pilot | None,
        role: Role | None,
        need: Resources,
        devices: tuple[int, ...] | None,
    ) -> Member:
        program = (role or attempt.template).program
        member = Member(
            (row.job, row.number, row.member), attempt, row, need, program.needs_container, role=role
        )
        attempt.members.append(member)
        if pilot is not None:
            attempt.remaining += 1
            member.devices = pilot.space.take(need, devices)
            pilot.members[member.key] = member
            if (ledger := self._jobs.ledgers.get(row.job)) and ledger.max_suspects is not None:
                pilot.suspects[member.key] = ledger.max_suspects
        return member

    def _output_from(self, pilot: Pilot, batch: int) -> int:
        if batch not in pilot.output_ends:
            if len(pilot.output_ends) > 1000:
                pilot.output_ends.clear()
            pilot.output_ends[batch] = 0
            self._jobs.changes.segments.append((batch, pilot.id))
        return pilot.output_ends[batch]

    def _describe(self, pilot: Pilot, part: Part, template: Template) -> Description:
        orders, batch = self._pilots.orders(pilot), self._jobs.batch(part.batch)
        digest = batch.environment
        if len(pilot.environments) > _CACHED_ENVIRONMENTS and not orders.parts:
            pilot.environments.clear()
        if digest not in pilot.environments:
            orders.forget_environments |= not pilot.environments and not orders.parts
            orders.environments[digest] = self._jobs.archive.environment(digest)
            pilot.environments.add(digest)
        array_id, base = self._jobs.archive.array_id(part), self._jobs.archive.id_base
        guess = 0 if template is part.template or template.roles else first_guess(part.template).mem
        footprints = batch.key is not None or bool(template.outputs)
        return Description(part.batch, template, digest, footprints, batch.limits, array_id, base, guess)

    def _open_gang(self, attempt: OpenAttempt, pilots: list[Pilot], now: float) -> None:
        attempt.summary = AttemptRow(attempt.job, attempt.number, GANG, pilots[0].id, attempt.batch, now)
        self._jobs.save(attempt.summary)
        self._take_port(attempt)
        places = {pilot: place for place, pilot in enumerate(dict.fromkeys(pilots))}
        hosts = [pilot.offer.process.host for pilot in pilots]
        plan = GangPlan(hosts, attempt.port, [places[pilot] for pilot in pilots])
        if attempt.template.spread:
            plan = structs.replace(
                plan, nodes=[pilot.offer.node or pilot.offer.process.host for pilot in places]
            )
        for pilot in places:
            self._pilots.orders(pilot).gangs[attempt.job] = plan
        self._begin(attempt)

    def _begin(self, attempt: OpenAttempt) -> None:
        """A lone pilot tries the port before it starts anything. Several must all have tried it first."""
        pilots = {member.row.pilot for member in attempt.unended()}
        if len(pilots) > 1 and not any(member.released for member in attempt.members):
            attempt.unconfirmed = pilots
        self.release(attempt)

    def _take_port(self, attempt: OpenAttempt) -> None:
        salt = crc32(self._jobs.counters.store.encode())
        attempt.port = gangs.port_for(salt, attempt.job, attempt.number, self.ports)
        self.ports.add(attempt.port)

    def _restore(self, rows: list[AttemptRow]) -> None:
        first = rows[0]
        batch = self._jobs.part_of(first.job).part.batch
        granted = self._jobs.part(max(row.part for row in rows)).part  # `retime` skips ended members.
        template = as_granted(granted.template, rows[-1].share)
        attempt = self._open(first.job, first.number, batch, granted, template)
        attempt.is_resized = granted.submitted is not None
        attempt.abandoned = self._jobs.state(first.job) not in ACTIVE
        if first.member == GANG:
            attempt.summary = rows.pop(0)
            self._take_port(attempt)
            if first.outcome is not None:
                # Whose fault it was, and whether it saved its work, is not stored: it gets the benefit.
                attempt.verdict = Result(
                    Outcome(first.outcome), first.reason, first.exit_code, first.signal, checkpointed=True
                )
                attempt.charged = False
        members = _members(attempt.template, [row.member for row in rows])
        for row, (role, need) in zip(rows, members, strict=True):
            pilot = self._pilots.live[row.pilot] if row.ended_at is None else None
            devices = decode(row.devices, type=tuple[int, ...]) if row.devices else ()
            member = self._add_member(attempt, row, pilot, role, need, devices)
            member.granted_in = pilot.first_serial if pilot else 0
            member.released = row.started_at is not None
            member.cancelled = attempt.abandoned or attempt.verdict is not None
        self._begin(attempt)


def _members(template: Template, numbers: Sequence[int]) -> list[tuple[Role | None, Resources]]:
    """Returns each member's role, and what it takes of its pilot."""
    if not template.roles:
        return [(None, template.needs.resources)]
    if shape := template.spread:
        return [
            (template.role_of(first)[0], shape.on_node(end - first, template.needs.resources.counted))
            for first, end in pairwise([*numbers, shape.task_count])
        ]
    return [(role, role.resources) for role in template.roles for _ in range(role.replicas)]
