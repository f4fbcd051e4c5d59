"""Who grows, and who goes back, when jobs use more memory than they were granted."""

import math

import pytest

from agent_rig import Rig
from pilotage.agent.node.memory import MachineMemory, physical_memory
from pilotage.core.model.resources import NO_CEILING
from pilotage.core.model.states import Outcome
from pilotage.core.results import Usage

M = 2**20


class MemoryRig(Rig):
    def __init__(self, mem=1000, **keywords):
        super().__init__(cpus=8, mem=mem * M, **keywords)
        self.jobs = 0

    def start(self, mem=0, max_mem=0, **options):
        """Each job is younger than the one before."""
        self.jobs += 1
        self.grant((self.jobs, 1, 0), mem=mem * M, max_mem=min(max_mem * M, NO_CEILING), **options)
        self.pool.started.append((self.jobs, self.now))
        self.wait(0.1)
        return self.jobs

    def use(self, uses, growing=None):
        for job, mem in uses.items():
            self.pool.usage[job] = Usage(1.0, mem * M)
            self.pool.memory_news[job] = (growing or uses).get(job, mem) * M
        self.cycle()

    def finish(self, key, outcome=Outcome.SUCCEEDED):
        self.pool.usage.pop(key, None)
        super().finish(key, outcome)

    def evicted(self):
        return [call[1] for call in self.pool.calls if call[0] == "evict"]

    def grown(self):
        return {key[0]: mem / M for key, mem in self.sent[-1].grown}


def test_the_pool_is_given_the_ceilings():
    rig = MemoryRig()
    jobs = [rig.start(100, 400, time=1.0, max_time=8.0), rig.start(100, time=1.0), rig.start(100, NO_CEILING)]
    limits = [(rig.pool.jobs[job].mem / M, rig.pool.jobs[job].time_limit) for job in jobs]
    assert limits == [(400, 8.0), (100, 1.0), (0, None)]


def test_a_job_grows_in_place_and_that_is_reported_at_once_and_in_every_full_report():
    rig = MemoryRig()
    job = rig.start(100, 600)
    rig.use({job: 100})
    assert rig.grown() == {}
    rig.use({job: 300})
    assert (rig.grown(), rig.sent[-1].held) == ({job: 320}, None)
    rig.use({job: 590})
    rig.wait(1.1)
    assert (rig.grown(), rig.sent[-1].held, rig.evicted()) == ({job: 600}, [(job, 1, 0)], [])
    rig.finish(job)
    assert (rig.agent.resources.free, rig.agent.resources.grown) == (rig.agent.resources.total, 0)


def test_a_job_with_no_mem_holds_nothing_until_its_use_matters():
    rig = MemoryRig()
    small, large = rig.start(), rig.start()
    rig.use({small: 10, large: 256})
    assert rig.grown() == {large: 256}


def test_what_a_neighbour_leaves_unused_is_borrowed_and_is_booked_when_the_neighbour_ends():
    rig = MemoryRig()
    neighbour, job = rig.start(850), rig.start(100, 900)
    rig.use({neighbour: 100, job: 512})
    assert (rig.grown(), rig.evicted(), rig.agent.resources.free.mem) == ({job: 150}, [], 0)
    rig.finish(neighbour)
    assert (rig.grown(), len(rig.sent[-1].results)) == ({job: 512}, 1)


def test_a_grant_that_crossed_with_the_growth_is_handed_back():
    rig = MemoryRig()
    rig.use({rig.start(): 640})
    rig.grant((2, 1, 0), mem=500 * M)
    assert rig.reported() == {(2, 1, 0): "returned"}


def test_a_probe_that_is_slow_enough_to_be_sampled_does_no_harm():
    rig = MemoryRig()
    rig.order(probe=True)
    rig.use({0: 1, rig.start(): 256})
    assert (rig.grown(), rig.evicted()) == ({1: 256}, [])


ONCE = {"at_most_once": True}
RANGE = {"mem": 100, "max_mem": 2000}
LEARNT = {"mem": 400, "max_mem": NO_CEILING}


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        pytest.param([({}, 300), ({}, 300), ({}, 300)], [], id="there is room"),
        pytest.param([({}, 500), ({}, 300), ({}, 300)], [3], id="the youngest"),
        pytest.param([({}, 400), ({}, 300), ({}, 280)], [3], id="before it has run out"),
        pytest.param([({}, 800), ({}, 300), ({}, 300)], [3, 2], id="as many as it takes"),
        pytest.param([({}, 600), ({}, 500), ({}, 5)], [2], id="none for nothing"),
        pytest.param([({}, 1100), ({}, 100)], [1], id="too big by itself"),
        pytest.param([({}, 990), ({}, 2)], [], id="it has the pilot to itself, and fits"),
        pytest.param([({}, 600), ({"mem": 500}, 500)], [1], id="not one that declared"),
        pytest.param([(RANGE, 950), (RANGE, 100)], [1], id="not one within its first guess"),
        pytest.param([(RANGE, 800), (RANGE, 300)], [2], id="one beyond its first guess"),
        pytest.param([({}, 800), (LEARNT, 300)], [2], id="a learnt share is no declaration"),
        pytest.param([({"mem": 600}, 599), (LEARNT, 399)], [], id="all are within their shares"),
        pytest.param([({}, 600), (ONCE, 500)], [1], id="at-most-once last"),
        pytest.param([(ONCE, 500), (ONCE, 490)], [], id="at-most-once not on a guess"),
        pytest.param([(ONCE, 600), (ONCE, 500)], [2], id="at-most-once if it must be"),
    ],
)
def test_who_goes_back(jobs, expected):
    rig = MemoryRig()
    uses = {rig.start(**options): mem for options, mem in jobs}
    rig.use(uses)
    rig.use(uses)  # Those that go take a moment to.
    assert rig.evicted() == expected


@pytest.mark.parametrize(
    ("mem", "spare", "is_too_big"), [(1001, math.inf, True), (900, -M, True), (200, -M, False)]
)
def test_a_lone_job_is_too_big_unless_others_have_filled_the_machine(mem, spare, is_too_big):
    rig = MemoryRig(spare_memory=lambda: spare)
    rig.use({rig.start(): mem})
    assert rig.pool.calls == [("evict", 1, is_too_big)]


def test_a_fast_grower_is_judged_by_what_it_is_about_to_have():
    rig = MemoryRig()
    old, young = rig.start(), rig.start()
    rig.use({old: 500, young: 400}, growing={old: 600})
    assert rig.evicted() == [young]


def test_the_machine_can_run_out_before_the_pilot_does():
    spare = math.inf
    rig = MemoryRig(spare_memory=lambda: spare)
    old, young = rig.start(), rig.start()
    spare = -M
    rig.use({old: 2, young: 2})
    assert rig.evicted() == []
    rig.use({old: 200, young: 200})
    assert rig.evicted() == [young]


def test_sampling_gets_closer_as_room_shrinks_and_relaxes_after():
    rig, seen = MemoryRig(100_000), []
    job = rig.start()
    for mem in (1, 90_000, 99_000, 1):
        rig.use({job: mem})
        seen.append(rig.pool.sampling[0])
    assert seen[0] > 5 > seen[1] > 0.1 > seen[2] and seen[3] > 5


@pytest.mark.parametrize(
    ("line", "folder", "limit", "stat"),
    [
        ("0::/job/step", "job", "memory.max", "anon {}\nshmem {}\nfile 999999999\n"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss {}\ntotal_shmem {}\n"),
    ],
)
def test_an_allocations_control_group_bounds_what_is_spare(tmp_path, line, folder, limit, stat):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{line}\n")
    (tmp_path / "proc/meminfo").write_text(f"MemTotal: 1 kB\nMemAvailable: {2**40} kB\n")
    assert MachineMemory(tmp_path).total == physical_memory()
    (group := tmp_path / "sys/fs/cgroup" / folder).mkdir(parents=True)
    (group / limit).write_text(f"{500 * M}\n")
    (group / "memory.stat").write_text(stat.format(100 * M, 50 * M))
    machine = MachineMemory(tmp_path)
    assert (machine.total, machine.spare()) == (500 * M, (350 - 32) * M)
    (tmp_path / "proc/meminfo").write_text("MemAvailable: 1024 kB\n")
    assert machine.spare() < 0
