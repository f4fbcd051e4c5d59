"""One seed: work and faults for a while, then healing, after which every job that fits must finish."""

import signal
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

from pilotage.agent.node.offer import Node
from pilotage.core.model.states import UNFINISHED, State
from pilotage.core.protocol.messages import signalled
from pilotage.core.protocol.requests import Drain
from pilotage.harness.simulator import workload
from pilotage.harness.simulator.actors.matcher import PILOT_TIMEOUT, CrashPoint, Server
from pilotage.harness.simulator.actors.pilot import SimulatedPilot
from pilotage.harness.simulator.actors.user import User
from pilotage.harness.simulator.checks.matcher import Audit
from pilotage.harness.simulator.checks.nodes import Truth, Violation, require
from pilotage.harness.simulator.office import Office
from pilotage.harness.simulator.stand_ins.network import Network
from pilotage.harness.simulator.stand_ins.pool import Damage
from pilotage.harness.simulator.timeline import EPOCH, Timeline
from pilotage.matcher.scheduling.why import explain_live

_STORM_SECONDS = 4.0
_PATIENCE = 240.0


class Verdict(NamedTuple):
    seed: int
    problem: str | None
    story: list[str]
    jobs: int
    attempts: int
    faults: int


def simulate(seed: int) -> Verdict:
    simulation = Simulation(seed)
    problem = None
    with closing(simulation.office.connection):
        try:
            simulation.run()
        except Violation as violation:
            problem = str(violation)
        except Exception:
            problem = f"no crash: {traceback.format_exc()}"
    audit = simulation.audit
    attempts = len({key[:2] for key in audit.rows})
    return Verdict(
        seed, problem, simulation.timeline.story(), len(audit.states) - 1, attempts, simulation.faults
    )


class Simulation:
    def __init__(self, seed: int) -> None:
        self.timeline = timeline = Timeline(seed)
        self._random = timeline.random
        self._network, self._truth = Network(timeline), Truth(timeline)
        self.office = Office(PILOT_TIMEOUT, EPOCH)
        self.audit = Audit(timeline, self.office, self._truth)
        self._server = Server(timeline, self._network, self.office, self.audit)
        self._nodes = workload.draw_nodes(self._random)
        self._user = User(timeline, self._nodes)
        self._pilots: dict[str, SimulatedPilot] = {}
        """The newest on each node."""
        self._is_healed = False
        self.faults = 0

    def run(self) -> None:
        self._plan_storm()
        while not (self._is_healed and self._is_settled()):
            if self.timeline.now > _PATIENCE:
                require(False, "every job that fits finishes", self._describe_stuck())
            for node in self._nodes:
                if node.name not in self._pilots or not self._pilots[node.name].is_alive:
                    self._start_pilot(node)
            self.timeline.run_until(self.timeline.now + 0.25)
        self.office.restart()
        self.audit.check_restarted()

    def _plan_storm(self) -> None:
        random, network, user = self._random, self._network, self._user
        network.drops, network.doubles, network.delays = (random.choice((0, 0.05, 0.25)) for _ in range(3))
        network.longest_delay = random.choice((0.1, 1.0, 2 * PILOT_TIMEOUT))
        self._server.serve(user.submit)
        commands = (user.submit, user.resume, user.cancel, user.retry, user.ask_why)
        rare = [user.submit_oddity] * self.timeline.chance(0.2)
        for command in [user.submit, *rare, *random.choices(commands, k=random.randint(0, 5))]:
            self.timeline.after(self._moment(), partial(self._server.serve, command))
        for _ in range(random.randint(1, 6)):
            self.timeline.after(self._moment(), self._strike)
        self.timeline.after(_STORM_SECONDS, self._heal)

    def _moment(self) -> float:
        """Early rather than late, while there is work to disturb."""
        return self._random.triangular(0, _STORM_SECONDS, 0)

    def _start_pilot(self, node: Node) -> None:
        random, is_rough = self._random, not self._is_healed
        walltime = random.uniform(1.5, 5) if is_rough and self.timeline.chance(0.2) else None
        pilot_id = f"{node.name}{len(self._truth.nodes)}"
        pilot = self._pilots[node.name] = SimulatedPilot(
            pilot_id, node, walltime, self.timeline, self._network, self._server, self._truth
        )
        pilot.skew = random.choice((0, 0, 0.3, 3600, -3600))
        if is_rough and self.timeline.chance(0.15):
            pilot.pool.damage = random.choice(list(Damage))
        self.timeline.tell(f"{pilot_id} starts: {walltime=}, skew={pilot.skew}, damage={pilot.pool.damage}")

    def _strike(self) -> None:
        random, server, now = self._random, self._server, self.timeline.now
        pilot = random.choice(list(self._pilots.values()))
        seconds = random.choice((0.1, 0.5, 1.2, 1.5 * PILOT_TIMEOUT, 3 * PILOT_TIMEOUT))
        ways = random.choice(((True,), (False,), (True, False)))
        faults: dict[str, Callable[[], object]] = {
            "is killed": pilot.kill,
            "is frozen": lambda: pilot.freeze(seconds),
            "is cut off": lambda: self._network.cuts.update({(pilot.id, up): now + seconds for up in ways}),
            "is told to stop": lambda: pilot.agent.stop(signalled(signal.SIGTERM), now),
            "is told to stop, and killed": lambda: self._stop_and_kill(pilot),
            "is drained": lambda: server.serve(partial(_drain, pilot.id)),
            "breaks": lambda: setattr(pilot.pool, "damage", random.choice(list(Damage))),
            "loses a worker": pilot.pool.kill_a_worker,
            "has its clock set": lambda: setattr(pilot, "skew", random.uniform(-3600, 3600)),
            "sees the matcher stall": lambda: server.stall(seconds),
            "sees the matcher die": lambda: server.crash(seconds),
            "sees the matcher doomed": lambda: setattr(
                server, "doom", (random.choice(list(CrashPoint)), seconds)
            ),
        }
        name = random.choice(list(faults))
        self.timeline.tell(f"FAULT: {pilot.id} {name} ({seconds}s where it lasts)")
        self.faults += 1
        faults[name]()
        pilot.wake(now)

    def _stop_and_kill(self, pilot: SimulatedPilot) -> None:
        pilot.agent.stop(signalled(signal.SIGTERM), self.timeline.now)
        self.timeline.after(0.05, pilot.kill)

    def _heal(self) -> None:
        self.timeline.tell("HEALED: no new faults from here on")
        self._is_healed, self._server.doom = True, None
        self._network.heal()
        for pilot in self._pilots.values():
            pilot.pool.damage = None

    def _is_settled(self) -> bool:
        is_idle = not any(pilot.is_alive and pilot.agent.queue.tasks for pilot in self._pilots.values())
        return is_idle and self._server.is_serving and not self.audit.open and not self._unfinished()

    def _unfinished(self) -> list[int]:
        """Leaving out the jobs that fit nowhere, and what is Blocked while one of those waits."""
        jobs, states = self.office.machine.jobs, self.audit.states
        unfinished = [job for job, state in enumerate(states) if state in UNFINISHED]
        fitting = [job for job in unfinished if not jobs.part_of(job).part.template.needs.tags]
        return [job for job in fitting if fitting == unfinished or states[job] is not State.BLOCKED]

    def _describe_stuck(self) -> str:
        machine, now = self.office.machine, EPOCH + self.timeline.now
        stuck = [
            f"job {job} is {self.audit.states[job].label} ({explain_live(machine.matching, job, now)})"
            for job in self._unfinished()[:3]
        ]
        return "; ".join(stuck) or f"attempts are still held: {list(self.audit.open)}"


def _drain(pilot_id: str, office: Office) -> None:
    if pilot_id in office.machine.pilots.live:
        office.call(Drain(pilot_id), int)
