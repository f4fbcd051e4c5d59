"""The faults of one seed, drawn by chance, and their end."""

from collections.abc import Callable
from random import Random

from pilotage.harness.simulator.actors.matcher import CrashPoint, SimulatedMatcher
from pilotage.harness.simulator.actors.pilot import SimulatedPilot
from pilotage.harness.simulator.checks.matcher import PILOT_TIMEOUT
from pilotage.harness.simulator.cluster import Cluster
from pilotage.harness.simulator.stand_ins.pool import Damage
from pilotage.harness.simulator.stand_ins.scheduler import FakeScheduler

FAULTY_SECONDS = 4.0
_LOOK_AGAIN = 0.05


def draw_moment(random: Random) -> float:
    """Early moments are the likelier ones, since there is then more work to disturb."""
    return random.triangular(0, FAULTY_SECONDS, 0)


class Faults:
    """Sets how badly the network, the folder and the scheduler behave, and adds a few single faults."""

    def __init__(
        self,
        cluster: Cluster,
        matcher: SimulatedMatcher,
        scheduler: FakeScheduler,
        live_pilots: Callable[[], list[SimulatedPilot]],
    ) -> None:
        self._cluster, self._timeline, self._random = cluster, cluster.timeline, cluster.timeline.random
        self._matcher, self._scheduler, self._live_pilots = matcher, scheduler, live_pilots

    def plan(self) -> None:
        random, network, folder = self._random, self._cluster.network, self._cluster.folder
        network.drops, network.doubles, network.delays = (random.choice((0, 0.05, 0.25)) for _ in range(3))
        network.longest_delay = random.choice((0.1, 1.0, 2 * PILOT_TIMEOUT))
        folder.hangs, folder.failures = random.choice((0, 0, 0, 0.02)), random.choice((0, 0, 0.02, 0.08))
        folder.broken_call = random.choice(("", "", "", "read of the spool", "lease revocation"))
        self._scheduler.refusals = self._scheduler.failures = random.choice((0, 0.3))
        for _ in range(random.randint(1, 5)):
            self._timeline.after(draw_moment(random), self._inject_fault)
        if self._timeline.chance(0.2):
            self._timeline.after(draw_moment(random), self._partition_long_job)
        self._timeline.after(FAULTY_SECONDS, self._heal)
        # The folder and the scheduler matter most when a pilot is given up, a timeout after its fault.
        for each in (folder, self._scheduler):
            self._timeline.after(FAULTY_SECONDS + PILOT_TIMEOUT, each.heal)

    def _inject_fault(self) -> None:
        random, matcher = self._random, self._matcher
        seconds = random.choice((0.1, 0.5, 1.2, 1.5 * PILOT_TIMEOUT, 3 * PILOT_TIMEOUT))
        until = self._timeline.now + seconds
        faults: dict[str, Callable[[], object]] = {
            "the matcher is suspended": lambda: matcher.suspend(seconds),
            "the matcher is killed": lambda: matcher.kill(seconds),
            "the matcher is stopped": matcher.terminate,
            "the matcher is set to die": lambda: matcher.die_at(random.choice(list(CrashPoint)), seconds),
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
        """Cutting off a long job's pilot could let two attempts overlap, and chance alone seldom does it."""
        until = self._timeline.now + 3 * PILOT_TIMEOUT
        if pilot := next((each for each in self._live_pilots() if each.pool.prolong_a_job(until)), None):
            self._timeline.reach("a pilot with a long job is cut off", pilot.id)
            self._cluster.network.cuts[pilot.id, True] = until
            if self._timeline.chance(0.5):
                self._cluster.folder.broken_call = "lease revocation"
        elif self._timeline.now + _LOOK_AGAIN < FAULTY_SECONDS:
            self._timeline.after(_LOOK_AGAIN, self._partition_long_job)

    def _heal(self) -> None:
        self._timeline.tell("HEALED: only the folder and the scheduler have new faults, and not for long")
        self._cluster.is_healed, self._matcher.next_crash = True, None
        self._cluster.network.heal()
        for pilot in self._live_pilots():
            pilot.pool.damage = None
