"""The rules that the matcher must keep, checked against what it has stored after each of its steps."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from pilotage.core.model.rows import GANG, AttemptRow, Ledger
from pilotage.core.model.spec import Template
from pilotage.core.model.states import ACTIVE, FINAL, TRANSITIONS, UNSUCCESSFUL, Outcome, State
from pilotage.core.protocol.messages import AttemptKey, Grant, Orders
from pilotage.harness.simulator.checks.memory import check_memory
from pilotage.harness.simulator.checks.nodes import Granted, Truth, check_booking, require
from pilotage.harness.simulator.office import Office
from pilotage.harness.simulator.timeline import Timeline
from pilotage.matcher.policy.retries import MAX_INTERRUPTIONS
from pilotage.store.db.changes import StoreChanges

_PAYLOADS_FAULT = (Outcome.FAILED, Outcome.TIMED_OUT)
# One step can hold several moves, but those between two unfinished states all pass through Waiting.
_BY_WAITING = TRANSITIONS[State.WAITING] - {State.BLOCKED}
# The simulated matcher ticks eight times in a pilot timeout, and counts at most two ticks' time in one.
_TICKS_TO_LOSE = 4


class Audit:
    def __init__(self, timeline: Timeline, office: Office, truth: Truth) -> None:
        self._timeline, self._office, self._truth = timeline, office, truth
        self.states: list[State] = [State.ABSENT]
        """As last stored, by job."""
        self.rows: dict[AttemptKey, AttemptRow] = {}
        self.open: dict[AttemptKey, AttemptRow] = {}
        self._verdicts: dict[int, list[AttemptRow]] = defaultdict(list)
        """The rows that hold a whole attempt's outcome, by job."""
        self._lives: Counter[int] = Counter()
        self._withdrawn: Counter[int] = Counter()
        """Results that were set aside because a predecessor was retried."""
        self._ticks = self._restarted = 0
        self._heard: dict[str, int] = {}
        self._lost_in_company: dict[tuple[int, int], bool] = {}

    def heard(self, pilot: str) -> None:
        self._heard[pilot] = self._ticks

    def ticked(self) -> None:
        self._ticks += 1

    def expiring(self, pilot: str) -> None:
        silence = self._ticks - max(self._heard.get(pilot, 0), self._restarted)
        require(silence >= _TICKS_TO_LOSE, "no false loss", f"{pilot} expired after {silence} ticks")
        held = {key[:2] for key, row in self.open.items() if row.pilot == pilot and row.member != GANG}
        self._lost_in_company.update(dict.fromkeys(held, len(held) > 1))

    def check_restarted(self) -> None:
        self._restarted = self._ticks
        stored = self._office.machine.jobs.archive.attempts([(1, len(self.states))])
        rows = {(row.job, row.number, row.member): row for row in stored}
        require(rows == self.rows, "nothing acknowledged lost", "the attempts differ after a restart")
        require(self._read_states() == self.states, "nothing acknowledged lost", "so do the states")
        self._check_memory()

    def check_commanded(self) -> None:
        self._check_moves(commanded=True)
        self._check_memory()

    def check_step(self, changes: StoreChanges | None, outgoing: list[tuple[str, Orders]]) -> None:
        if changes is not None:
            for key, row in changes.attempts.items():
                self._note_row(key, replace(row))
            self._check_grants(outgoing)
            self._check_moves(commanded=False)
            for job, ledger in changes.ledgers.items():
                self._check_ledger(job, ledger or Ledger())
            self._check_memory()
        for _, orders in outgoing:
            for key in orders.acks:
                require(key in self.rows and key not in self.open, "nothing acknowledged lost", key)

    def _check_memory(self) -> None:
        check_memory(self._office.machine)
        for pilot in self._office.machine.pilots.live.values():
            total = pilot.space.free
            for key in pilot.members:
                total = total.plus(self._truth.grants[key].need)
            require(total == pilot.offer.resources, "no overbooking", f"the sums for {pilot.id} are off")

    def _note_row(self, key: AttemptKey, row: AttemptRow) -> None:
        before = self.rows.get(key)
        require(before is None or before.ended_at is None or before == row, "one accepted result", key)
        times = [at for at in (row.matched_at, row.started_at, row.ended_at) if at is not None]
        require(times == sorted(times), "no negative duration", (key, times))
        self.rows[key] = row
        if row.ended_at is None:
            self.open[key] = row
            return
        self.open.pop(key, None)
        if row.member != GANG and row.outcome == Outcome.SUCCEEDED:
            require(self._truth.outcomes.get(key) is Outcome.SUCCEEDED, "no false success", key)
        if before != row and (row.member == GANG or not self._granted(row).template.roles):
            self._verdicts[row.job].append(row)
            if row.outcome in _PAYLOADS_FAULT:
                self._truth.failed.add(key[:2])

    def _granted(self, row: AttemptRow) -> Granted:
        return self._truth.grants[row.job, row.number, max(row.member, 0)]

    def _check_grants(self, outgoing: list[tuple[str, Orders]]) -> None:
        members: dict[tuple[int, int], list[int]] = defaultdict(list)
        for pilot, orders in outgoing:
            for grant in orders.grants:
                self._note_grant(pilot, grant, orders.parts[grant.part].template)
                members[grant.key[:2]].append(grant.key[2])
        grants, jobs = self._truth.grants, self._office.machine.jobs
        for (job, number), granted in members.items():
            size = sum(role.replicas for role in grants[job, number, granted[0]].template.roles) or 1
            require(sorted(granted) == [*range(size)], "no partial gang", (job, granted))
            require(all(key[1] == number for key in self.open if key[0] == job), "one attempt at a time", job)
            require(not jobs.columns.retired.get(job), "deleted lines never run", job)
            batch = jobs.batch(jobs.part_of(job).part.batch)
            if batch.max_running is not None:
                running = {key[0] for key in self.open if jobs.part_of(key[0]).part.batch == batch.id}
                require(len(running) <= batch.max_running, "max running", sorted(running))
        for pilot in (pilot for pilot, orders in outgoing if orders.grants):
            held = [grants[key] for key, row in self.open.items() if row.pilot == pilot and key[2] != GANG]
            firm = ((each.need, each.devices) for each in held if not each.prefetched)
            check_booking("the matcher", self._truth.nodes[pilot], firm)

    def _note_grant(self, pilot: str, grant: Grant, template: Template) -> None:
        key = grant.key
        require(key in self.open, "stored before sent", key)
        require(key not in self._truth.grants, "nothing granted twice", key)
        cautious = template.roles or template.policy.at_most_once
        require(not (grant.prefetched and cautious), "no prefetch of gangs or at-most-once jobs", key)
        need = template.role_of(key[2])[0].resources if template.roles else template.needs.resources
        life = self._lives[key[0]]
        self._truth.grants[key] = Granted(pilot, template, need, grant.devices, grant.prefetched, life)
        self._timeline.tell(f"matcher: grants {key} to {pilot}{' ahead' * grant.prefetched}")

    def _read_states(self) -> list[State]:
        jobs = self._office.machine.jobs
        return list(map(jobs.state, range(jobs.counters.job + 1)))

    def _check_moves(self, commanded: bool) -> None:
        before, self.states = self.states, self._read_states()
        before += [State.ABSENT] * (len(self.states) - len(before))
        for job, (old, new) in enumerate(zip(before, self.states, strict=True)):
            if old is not new:
                self._timeline.tell(f"matcher: job {job} is {new.label}")
                self._check_move(job, old, new, commanded)

    def _check_move(self, job: int, old: State, new: State, commanded: bool) -> None:
        onward = TRANSITIONS[old]
        legal = new in onward or (State.WAITING in onward and new in _BY_WAITING)
        legal |= commanded and State.BLOCKED in onward and new is State.SKIPPED
        require(legal and (commanded or old not in FINAL), "legal moves", (job, old.label, new.label))
        if old in FINAL:
            self._lives[job] += 1
        if old is State.DONE:
            require(bool(self._office.machine.jobs.part_of(job).part.dependencies), "legal moves", job)
            self._withdrawn[job] += 1
        wins = sum(row.outcome == Outcome.SUCCEEDED for row in self._verdicts[job]) - self._withdrawn[job]
        require(wins == (new is State.DONE), "one accepted result", f"job {job} is {new.label} with {wins}")
        if new is State.FAILED:
            self._check_failure(job)
        elif new is State.SKIPPED:
            needed, _ = self._sources(job)
            require(UNSUCCESSFUL.intersection(needed), "dependencies", f"job {job} was skipped for nothing")
        elif new in (State.WAITING, State.MATCHED) and old not in ACTIVE and old is not State.WAITING:
            needed, awaited = self._sources(job)
            met = set(needed) <= {State.DONE} and FINAL.issuperset(awaited)
            require(met, "dependencies", f"job {job} was released early")

    def _sources(self, job: int) -> tuple[list[State], list[State]]:
        """The states of the jobs that must succeed before it, and of those that must only end."""
        jobs = self._office.machine.jobs
        indexed = jobs.part_of(job)
        needs, position = indexed.part.dependencies, indexed.ids.position_of(job)
        spans = [*needs.after_ids, *(span for part in needs.after for span in jobs.part(part).part.ids)]
        needed = [source for span in spans for source in range(*span)]
        needed += [jobs.part(part).ids.id_at(position) for part in needs.after_each]
        awaited = [
            each for part in needs.after_any for span in jobs.part(part).part.ids for each in range(*span)
        ]
        return [self.states[source] for source in needed], [self.states[source] for source in awaited]

    def _check_failure(self, job: int) -> None:
        rows = [row for row in self._verdicts[job] if self._granted(row).life == self._lives[job]]
        policy, outcomes = self._granted(rows[-1]).template.policy, Counter(row.outcome for row in rows)
        failures = sum(outcomes[outcome] for outcome in _PAYLOADS_FAULT)
        require(failures <= policy.retries + 1, "retries", f"job {job} failed {failures} times")
        deserved = (
            failures > policy.retries
            or outcomes[Outcome.LAUNCH_FAILED] + outcomes[Outcome.LOST] > policy.max_reschedules
            or outcomes[Outcome.INTERRUPTED] >= MAX_INTERRUPTIONS
            or policy.at_most_once
        )
        require(deserved, "retries", f"job {job} is Failed after only {dict(outcomes)}")
        shared = rows[-1].outcome == Outcome.LOST and self._lost_in_company.get((job, rows[-1].number))
        require(policy.at_most_once or not shared, "never blamed for the node", f"job {job} only shared it")

    def _check_ledger(self, job: int, ledger: Ledger) -> None:
        ran = self._truth.ran[job, self._lives[job]]
        failures = sum(row.number in ran and row.outcome in _PAYLOADS_FAULT for row in self._verdicts[job])
        require(ledger.retries <= failures, "retries", f"job {job} spent {ledger.retries} on {failures}")
