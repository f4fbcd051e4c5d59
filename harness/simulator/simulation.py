"""One seed: work and faults for a while, then healing, after which every job that fits must finish."""

import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from pilotage.core.model.fleets import FleetSpec
from pilotage.core.model.states import ACTIVE, State
from pilotage.core.protocol.requests import AddFleet
from pilotage.harness.simulator import workload
from pilotage.harness.simulator.actors.client import RefusedError
from pilotage.harness.simulator.actors.matcher import CrashPoint, SimulatedMatcher
from pilotage.harness.simulator.actors.pilot import SimulatedPilot
from pilotage.harness.simulator.actors.run import SimulatedRun
from pilotage.harness.simulator.actors.user import SimulatedUser
from pilotage.harness.simulator.checks.matcher import PILOT_TIMEOUT
from pilotage.harness.simulator.cluster import Cluster
from pilotage.harness.simulator.stand_ins.pool import Damage
from pilotage.harness.simulator.stand_ins.scheduler import FakeScheduler
from pilotage.harness.simulator.timeline import EPOCH, Violation, require
from pilotage.matcher.scheduling.why import explain_live

_FAULTY_SECONDS = 4.0
_PATIENCE = 300.0
_STEP = 0.25


class SeedResult(NamedTuple):
    """What came of one seed. `reached` counts its faults and rare situations."""

    seed: int
    problem: str | None
    story: list[str]
    jobs: int
    attempts: int
    reached: Counter[str]


def simulate(seed: int) -> SeedResult:
    cluster, problem = Cluster(seed), None
    try:
        Simulation(cluster).run()
    except Violation as violation:
        problem = str(violation)
    except Exception:
        problem = f"no crash: {traceback.format_exc()}"
    timeline, checks = cluster.timeline, cluster.checks
    attempts = len({key[:2] for key in checks.rows})
    return SeedResult(seed, problem, timeline.story(), checks.last_job, attempts, timeline.reached)


class Simulation:
    """Draws the nodes, the commands and the faults, and runs them. Pilots come from a fleet, or stand by."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._timeline, self._checks = cluster, cluster.timeline, cluster.checks
        self._random = cluster.timeline.random
        self._has_fleet = self._timeline.chance(0.12)
        self._nodes = workload.draw_nodes(self._random, alike=self._has_fleet)
        self._scheduler = FakeScheduler(self._timeline, self._start_allocation)
        self._matcher = SimulatedMatcher(cluster, self._scheduler)
        self._user = SimulatedUser(cluster, self._nodes)
        self._run: SimulatedRun | None = None
        self._pilots: dict[str, SimulatedPilot] = {}
        """The newest on each node, apart from the run's."""

    def run(self) -> None:
        timeline = self._timeline
        try:
            if self._has_fleet:
                self._user.client.call(AddFleet(workload.draw_fleet(self._random, self._nodes)), int)
            else:
                self._replace_pilots()
            self._user.submit()
            self._plan_faults()
            for at, command in self._draw_commands():
                timeline.run_until(at)
                with suppress(RefusedError):
                    command()
            timeline.run_until(_FAULTY_SECONDS + _STEP)
            while unsettled := self._find_unsettled():
                if timeline.now > _PATIENCE:
                    require(False, unsettled, self._explain_waits()[:3])
                timeline.run_until(timeline.now + _STEP)
            self._matcher.check(partial(self._matcher.state.load, EPOCH + timeline.now, []))
        finally:
            self._matcher.storage.discard()

    def _draw_commands(self) -> list[tuple[float, Callable[[], object]]]:
        user, random = self._user, self._random
        usual = (user.submit, user.submit, user.resume, user.cancel, user.retry, self._explain_waits)
        commands = random.choices(usual, k=random.randint(1, 4))
        commands += [
            each for each in (user.submit_oddity, user.drain, self._start_run) if random.random() < 0.2
        ]
        random.shuffle(commands)
        return list(zip(sorted(self._moment() for _ in commands), commands, strict=True))

    def _plan_faults(self) -> None:
        random, network, folder = self._random, self._cluster.network, self._cluster.folder
        network.drops, network.doubles, network.delays = (random.choice((0, 0.05, 0.25)) for _ in range(3))
        network.longest_delay = random.choice((0.1, 1.0, 2 * PILOT_TIMEOUT))
        folder.hangs, folder.failures = random.choice((0, 0, 0, 0.02)), random.choice((0, 0, 0.02, 0.08))
        folder.broken_call = random.choice(("", "", "", "read of the spool", "lease revocation"))
        self._scheduler.refusals = self._scheduler.failures = random.choice((0, 0.3))
        for _ in range(random.randint(1, 5)):
            self._timeline.after(self._moment(), self._inject_fault)
        if self._timeline.chance(0.3):
            self._timeline.after(self._moment(), self._partition_long_job)
        self._timeline.after(_FAULTY_SECONDS, self._heal)
        # The folder and the scheduler matter most when a pilot is given up, a timeout after its fault.
        for each in (folder, self._scheduler):
            self._timeline.after(_FAULTY_SECONDS + PILOT_TIMEOUT, each.heal)

    def _moment(self) -> float:
        """Early rather than late, while there is work to disturb."""
        return self._random.triangular(0, _FAULTY_SECONDS, 0)

    def _replace_pilots(self) -> None:
        self._timeline.after(_STEP, self._replace_pilots)
        for node in self._nodes:
            if node.name not in self._pilots or not self._pilots[node.name].is_alive:
                is_brief = not self._cluster.is_healed and self._timeline.chance(0.2)
                walltime = self._random.uniform(1.5, 5) if is_brief else None
                self._pilots[node.name] = SimulatedPilot(self._cluster, node, walltime)

    def _start_allocation(self, spec: FleetSpec, allocation: str, nodes: int) -> list[SimulatedPilot]:
        names = [f"{allocation}{node.name}" for node in self._nodes[:nodes]]
        for name in names:
            node = replace(self._nodes[0], name=name, allocation=allocation)
            self._pilots[name] = SimulatedPilot(self._cluster, node, spec.walltime)
        return [self._pilots[name] for name in names]

    def _start_run(self) -> None:
        self._run = SimulatedRun(self._cluster, nodes := self._nodes[:2])
        self._run.start(workload.draw_run_work(self._random, nodes))

    def _live_pilots(self) -> list[SimulatedPilot]:
        return [
            each
            for each in (*self._pilots.values(), *(self._run.pilots if self._run else ()))
            if each.is_alive
        ]

    def _inject_fault(self) -> None:
        random, matcher = self._random, self._matcher
        seconds = random.choice((0.1, 0.5, 1.2, 1.5 * PILOT_TIMEOUT, 3 * PILOT_TIMEOUT))
        until = self._timeline.now + seconds
        faults: dict[str, Callable[[], object]] = {
            "the matcher is suspended": lambda: matcher.suspend(seconds),
            "the matcher is killed": lambda: matcher.kill(seconds),
            "the matcher is stopped": matcher.terminate,
            "the matcher is doomed": lambda: setattr(
                matcher, "doom", (random.choice(list(CrashPoint)), seconds)
            ),
            "the matcher loses the folder": lambda: setattr(matcher.files, "fails_until", until),
            "the disk fills": lambda: setattr(self._cluster.folder, "full_until", until),
        }
        pilot = random.choice(pilots) if (pilots := self._live_pilots()) else None
        if pilot is not None and random.random() < 0.65:
            faults = self._faults_of(pilot, seconds)
            pilot.wake()
        name = random.choice(list(faults))
        self._timeline.reach(name, f"{seconds}s where it lasts, {pilot and pilot.id} where it needs a pilot")
        faults[name]()

    def _faults_of(self, pilot: SimulatedPilot, seconds: float) -> dict[str, Callable[[], object]]:
        random, until = self._random, self._timeline.now + seconds

        def cut_off(from_folder: bool) -> None:
            for upward in random.choice(((True,), (False,), (True, False))):
                self._cluster.network.cuts[pilot.id, upward] = until
            pilot.files.fails_until = until * from_folder

        def stop_and_kill() -> None:
            pilot.terminate()
            self._timeline.after(0.05, pilot.kill)

        faults: dict[str, Callable[[], object]] = {
            "a pilot is killed": pilot.kill,
            "a pilot is frozen": lambda: pilot.freeze(seconds),
            "a pilot is cut off": lambda: cut_off(False),
            "a pilot is cut off, also from the folder": lambda: cut_off(True),
            "a pilot is stopped": pilot.terminate,
            "a pilot is stopped, then killed": stop_and_kill,
            "a pilot cannot launch": lambda: setattr(pilot.pool, "damage", random.choice(list(Damage))),
            "a pilot loses a worker": pilot.pool.kill_a_worker,
            "a pilot's clock is set": lambda: setattr(pilot, "skew", random.uniform(-3600, 3600)),
        }
        if allocation := pilot.agent.hello.offer.allocation:
            faults["an allocation is preempted"] = lambda: self._scheduler.end(allocation)
        return faults

    def _partition_long_job(self) -> None:
        """This is what could let two attempts overlap, and faults drawn blindly seldom hit it."""
        for pilot in self._live_pilots():
            if any(run.due > self._timeline.now + PILOT_TIMEOUT for run in pilot.pool.runs.values()):
                self._timeline.reach("a pilot with a long job is cut off", pilot.id)
                self._cluster.network.cuts[pilot.id, True] = self._timeline.now + 2 * PILOT_TIMEOUT
                return

    def _heal(self) -> None:
        self._timeline.tell("HEALED: only the folder and the scheduler have new faults, and not for long")
        self._cluster.is_healed, self._matcher.doom = True, None
        self._cluster.network.heal()
        for pilot in self._live_pilots():
            pilot.pool.damage = None

    def _find_unsettled(self) -> str | None:
        """Returns the rule that would be broken if things stayed as they are."""
        checks = self._checks
        is_busy = (
            checks.open or not self._matcher.is_up or any(p.agent.queue.tasks for p in self._live_pilots())
        )
        if is_busy or checks.find_unfinished():
            return "every job that fits finishes"
        if self._run and (not self._run.is_over or self._matcher.state.machine.sessions.attached):
            return "a run leaves nothing behind"
        return "a fleet gives its nodes back" if self._scheduler.live() else None

    def _explain_waits(self) -> list[str]:
        """What `why` says of each job that waits or runs. It must say something."""
        reasons = []

        def explain() -> None:
            machine, now = self._matcher.state.machine, EPOCH + self._timeline.now
            for job in machine.jobs.having(machine.jobs.everything(), ACTIVE | {State.WAITING}):
                reason = explain_live(machine.matching, job, now, machine.provisioner.explain)
                require(reason, "every wait has a reason", job)
                reasons.append(f"job {job}: {reason}")

        if self._matcher.is_up:
            self._matcher.check(explain)
        return reasons
