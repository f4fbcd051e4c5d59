"""What a pilot offers, and what each job gets of it."""

import os
import resource
import sys

import pytest

from pilotage.agent.node import cpus
from pilotage.agent.node.cpus import CpuPins
from pilotage.agent.node.gpus import find_gpus
from pilotage.agent.node.offer import survey
from pilotage.core.errors import InputError
from pilotage.core.model.settings import Settings
from sites import GATED

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
ZE = "ZE_AFFINITY_MASK"
MASK = f"{sys.executable} -S -c 'import os; print(*os.sched_getaffinity(0))'"


def run_together(here, count, command, *options, **keywords):
    """The output of `count` jobs that were all running at one moment."""
    run = here.start(
        "run", *options, "--array", f"1-{count}", "--", "sh", "-c", f"{command}; {GATED}", **keywords
    )
    here.wait_until_up(count)
    here.release()
    assert run.wait(60) == 0, run.log.read_text()
    return here("logs", "all").stdout.splitlines()


def test_pilots_of_one_step_on_one_node_divide_its_gpus_and_memory():
    step = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1", "SLURM_CPUS_ON_NODE": "4"}
    step |= {"SLURM_GPUS_ON_NODE": "3", CUDA: "2,5,6"}
    alone = survey(Settings(), step)
    pair = [survey(Settings(), step | {"SLURM_GTIDS": "4,5", "SLURM_LOCALID": rank}) for rank in "01"]
    assert [node.gpus.identifiers for node in (alone, *pair)] == [("2", "5", "6"), ("2", "6"), ("5",)]
    assert [node.resources.mem for node in pair] == [alone.resources.mem // 2] * 2
    bound = step | {"SLURM_GTIDS": "4,5", "SLURM_LOCALID": "1", "SLURM_GPUS_PER_TASK": "3"}
    assert survey(Settings(), bound).gpus.identifiers == ("2", "5", "6")


def test_jobs_are_pinned_to_distinct_cpus_of_the_mask(here):
    mask = sorted(os.sched_getaffinity(0))[-2:]
    lines = run_together(
        here, len(mask), MASK, "-j", len(mask), preexec_fn=lambda: os.sched_setaffinity(0, mask)
    )
    assert sorted(map(int, lines)) == mask


@pytest.mark.parametrize("options", [["--no-pin"], ["-j", os.cpu_count() + 1]])
def test_jobs_are_not_pinned_when_told_or_when_cpus_are_oversubscribed(here, options):
    assert set(
        map(int, here("run", *options, "--", "sh", "-c", MASK).stdout.split())
    ) == os.sched_getaffinity(0)


def test_a_pilot_offers_its_mask(here):
    here("run", "--", "true", preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]))
    assert [pilot["cpus"] for pilot in here.pilots()] == [1]


def test_a_job_keeps_within_a_numa_node_where_it_fits(tmp_path, monkeypatch):
    for number, listed in enumerate(["0-1,4-5", "2-3,6-7", ""]):
        (tmp_path / str(number)).write_text(listed + "\n")
    monkeypatch.setattr(cpus, "glob", lambda _: list(tmp_path.iterdir()))
    pins = CpuPins(cpus.numa_nodes(set(range(1, 8)), 7))
    two, four = pins.take(2000), pins.take(4000)
    assert (two, four) == ((1, 4), (2, 3, 6, 7))
    pins.release(four, 4000)
    assert pins.take(5000) == (2, 3, 5, 6, 7)


def test_fractions_of_a_cpu_share_one():
    pins = CpuPins([[0, 1]])
    assert [pins.take(500), pins.take(1000), pins.take(500)] == [(0,), (1,), (0,)]


@pytest.mark.parametrize(("given", "expected"), [(None, "3"), ("7", "7")])
def test_omp_num_threads_is_set_unless_the_user_set_it(here, given, expected):
    run = here(
        "run", "-j", 4, "--cpus", 3, "--", "printenv", "OMP_NUM_THREADS", env={"OMP_NUM_THREADS": given}
    )
    assert run.stdout.strip() == expected


@pytest.mark.parametrize(
    ("variable", "devices", "share", "expected"),
    [
        (CUDA, "2,5", "1", ["2", "5"]),
        (CUDA, "GPU-8f6e,MIG-GPU-a1/2/0", "1", ["GPU-8f6e", "MIG-GPU-a1/2/0"]),
        (CUDA, "2,5", "0.5", ["2", "2", "5", "5"]),
        (CUDA, "2,5", "2", ["2,5"]),
        (CUDA, "2,5", "0", [""]),
        (ROCR, "1,3", "1", ["1", "3"]),
        (ZE, "0.0,0.1", "1", ["0.0", "0.1"]),
    ],
)
def test_gpus_are_handed_out_as_they_were_given(here, variable, devices, share, expected):
    options = ("-j", 8, "--gpus", share)
    lines = run_together(here, len(expected), f"printenv {variable}", *options, env={variable: devices})
    assert sorted(lines) == expected


def test_amds_second_variable_counts_within_its_first():
    gpus = find_gpus({ROCR: "4,6,7", HIP: "1,2"}, None, True, {"amd": 8})
    assert (gpus.kind, gpus.identifiers) == ("amd", ("6", "7"))
    assert gpus.variables((1,)) == {ROCR.encode(): b"7", HIP.encode(): b"0"}
    assert find_gpus({HIP: "1"}, None, True, {"amd": 2}).variables(()) == {
        ROCR.encode(): b"",
        HIP.encode(): b"",
    }


def test_intel_gpus_are_hidden_by_a_mask_that_is_not_empty():
    from_slurm = dict.fromkeys((CUDA, ROCR, ZE), "2,3")
    gpus = find_gpus(from_slurm, None, True, {"intel": 4})
    assert (gpus.kind, gpus.variables((1,))[ZE.encode()]) == ("intel", b"3")
    hidden = gpus.variables(())[ZE.encode()].decode()
    assert int(hidden) > 1000
    assert find_gpus({ZE: hidden}, None, False, {"intel": 4}).identifiers == ()
    assert find_gpus({ZE: ""}, None, False, {"intel": 2}).variables((0, 1)) == {ZE.encode(): b"0,1"}
    assert find_gpus(from_slurm, None, True, {"nvidia": 4, "intel": 1}).kind == "nvidia"


@pytest.mark.parametrize(
    ("siblings", "pinned"), [(["0-1", "0-1", "2-3", "2-3"], [0, 2]), (["0,2", "1,3", "0,2", "1,3"], [0, 1])]
)
def test_with_one_thread_per_core_no_two_jobs_share_a_core(tmp_path, monkeypatch, siblings, pinned):
    for cpu, listed in enumerate(siblings):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(f"{listed}\n")
    monkeypatch.setattr(cpus, "_TOPOLOGY", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    step = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1", "SLURM_CPUS_ON_NODE": "4"}
    node = survey(Settings(), step | {"SLURM_THREADS_PER_CORE": "1"})
    assert (node.resources.cpus, sorted(set().union(*node.pinned))) == (2000, pinned)
    assert survey(Settings(), step).resources.cpus == 4000


def test_an_allocation_without_gpus_hides_the_machines():
    gpus = find_gpus({}, None, True, {"nvidia": 4})
    assert (gpus.identifiers, gpus.variables(())) == ((), {CUDA.encode(): b""})
    assert find_gpus({}, None, False, {"nvidia": 2}).identifiers == ("0", "1")
    with pytest.raises(InputError, match="more than the 1"):
        find_gpus({CUDA: "3"}, 2, False, {"nvidia": 4})


@pytest.mark.parametrize(
    "need", [("--cpus", "3"), ("--mem", "400M"), ("--resource", "licence=2"), ("--gpus", "0.6")]
)
def test_nothing_is_overbooked(here, need):
    here.start_matcher()
    here.start_pilot("--cpus", 8, "--mem", "1G", "--resource", "licence=5", "--gpus", 2)
    here.submit(*need, "--array", "1-40", "--", "sh", "-c", f"echo 1 >> load; {GATED}; echo -1 >> load")
    here.wait_until_up(2)
    here.release()
    here("wait")
    steps = list(map(int, (here.folder / "load").read_text().split()))
    assert max(sum(steps[:end]) for end in range(len(steps))) == 2


def test_a_job_that_outgrows_its_memory_ends_alone(here):
    hog = f"{sys.executable} -c 'import time; held = b\"x\" * 200_000_000; time.sleep(600)'"
    run = here.start("run", "-j", 2, "--mem", "100M", here.write("tasks", f"{hog}\n{GATED}\n"))
    here.wait_for(1, "Failed")
    here.release()
    assert run.wait(60) == 1
    assert here.outcomes() == [["out_of_memory"], ["succeeded"]]
    assert here.job(1)["attempts"][0]["max_rss_bytes"] > 100 << 20


def test_a_low_soft_limit_on_open_files_is_raised_for_the_pilot_only(here):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, hard))  # noqa: E731
    assert run_together(here, 50, "ulimit -n", "-j", 50, preexec_fn=limit) == ["48"] * 50


def test_a_low_hard_limit_on_open_files_costs_slots_and_no_job(here):
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
    said = here("run", "-j", 100, "--array", "1-100", "--", "sleep", "0.1", preexec_fn=limit).stderr
    assert "jobs at once: raise the limit on open files" in said
    assert {outcome for outcomes in here.outcomes() for outcome in outcomes} <= {"succeeded", "returned"}
