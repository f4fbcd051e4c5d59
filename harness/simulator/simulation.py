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
from pilotage.harness.simulator.actors.matcher import SimulatedMatcher
from pilotage.harness.simulator.actors.pilot import SimulatedPilot
from pilotage.harness.simulator.actors.run import SimulatedRun
from pilotage.harness.simulator.actors.user import SimulatedUser
from pilotage.harness.simulator.cluster import Cluster
from pilotage.harness.simulator.faults import FAULTY_SECONDS, Faults, draw_moment
from pilotage.harness.simulator.stand_ins.scheduler import FakeScheduler
from pilotage.harness.simulator.timeline import EPOCH, Violation, require
from pilotage.matcher.scheduling.why import explain_live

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
    """Draws the nodes and the commands, and runs them. Each node has a pilot, unless a fleet brings them."""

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
        timeline, commands = self._timeline, self._draw_commands()
        try:
            if self._has_fleet:
                self._user.client.call(AddFleet(workload.draw_fleet(self._random, self._nodes)), int)
            elif any(command == self._start_run for _, command in commands) and timeline.chance(0.4):
                # Until then the run has the only pilots, so its work stops when it does.
                timeline.after(3 * FAULTY_SECONDS, self._replace_pilots)
            else:
                self._replace_pilots()
            self._user.submit()
            Faults(self._cluster, self._matcher, self._scheduler, self._live_pilots).plan()
            for at, command in commands:
                timeline.run_until(at)
                with suppress(RefusedError):
                    command()
            timeline.run_until(FAULTY_SECONDS + _STEP)
            while unsettled := self._find_unsettled():
                if timeline.now > _PATIENCE:
                    require(False, unsettled, self._explain_waits()[:3])
                if self._checks.held:
                    with suppress(RefusedError):
                        self._user.release(everything=True)
                timeline.run_until(timeline.now + _STEP)
            self._matcher.check(partial(self._matcher.state.load, EPOCH + timeline.now, []))
        finally:
            self._matcher.storage.discard()

    def _draw_commands(self) -> list[tuple[float, Callable[[], object]]]:
        user, random = self._user, self._random
        usual = (user.submit, user.submit, user.resume, user.cancel, user.retry, self._explain_waits)
        commands = random.choices(usual, k=random.randint(1, 4))
        rare = (user.submit_hopeless, user.drain, user.sbatch, user.requeue, self._start_run)
        commands += [each for each in rare if random.random() < 0.2]
        if random.random() < 0.4:
            commands += random.choices((user.hold, user.hold, user.release), k=3)
        if random.random() < 0.4:
            commands += random.choices((user.modify, user.modify, user.limit_running, user.redo), k=2)
        random.shuffle(commands)
        return list(zip(sorted(draw_moment(random) for _ in commands), commands, strict=True))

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
        pilots = (*self._pilots.values(), *(self._run.pilots if self._run else ()))
        return [each for each in pilots if each.is_alive]

    def _find_unsettled(self) -> str | None:
        """Returns the rule that would be broken if things stayed as they are."""
        is_busy = self._checks.open or any(pilot.agent.queue.tasks for pilot in self._live_pilots())
        if is_busy or not self._matcher.is_up or self._checks.find_unfinished():
            return "every job that fits finishes"
        if self._run and (not self._run.is_over or self._matcher.state.machine.sessions.attached):
            return "a run leaves nothing behind"
        if self._cluster.hook_checks.find_unrun(self._checks.states):
            return "every hook runs"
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
