"""Where a step's tasks go, with no process started."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import Shape
from pilotage.core.payload.file_patterns import JobNames
from pilotage.gang.steps.allocation import JobAllocation, JobNode
from pilotage.gang.steps.placement import StepSize
from pilotage.gang.steps.programs import commands_by_rank
from pilotage.inputs.formats.batch_script.reading import read_srun


def step(flags, cpus=(3, 3, 1), shape=None, **environ):
    nodes = [JobNode(f"n{at}", "host", count, count, 2) for at, count in enumerate(cpus, 1)]
    job = JobAllocation(JobNames(7, b"job", b"user"), shape or Shape(), nodes)
    return StepSize(read_srun([*flags.split(), "true"], {}), job, environ)


def ranks(size, held=()):
    return {holding.node: holding.ranks for holding in size.place(held)}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {0: [0], 1: [1], 2: [2]}),
        ("-n7", {0: [0, 1, 2], 1: [3, 4, 5], 2: [6]}),
        ("-n7 -m cyclic", {0: [0, 3, 5], 1: [1, 4, 6], 2: [2]}),
        ("-n2", {0: [0], 1: [1]}),
        ("-N1-2 -n4", {0: [0, 1], 1: [2, 3]}),
        ("-N2 --ntasks-per-node=2", {0: [0, 1], 1: [2, 3]}),
        ("-N1 -c1", {0: [0, 1, 2]}),
        ("-n1 -w n3", {2: [0]}),
        ("-n2 -x n[1-2] -O", {2: [0, 1]}),
        ("-N1 -r1", {1: [0]}),
        ("-N1 --gpus=1 --ntasks-per-gpu=3", {0: [0, 1, 2]}),
    ],
)
def test_tasks_are_laid_out_as_by_slurm(flags, expected):
    assert ranks(step(flags)) == expected


@pytest.mark.parametrize(
    ("flags", "environ", "problem"),
    [
        ("-n8", {}, "job 7: More processors requested than permitted"),
        ("-N1", {"SLURM_NTASKS": "7"}, "More processors"),
        ("-N4", {}, "Only allocated 3 nodes asked for 4"),
        ("-n1 --gpus=3", {}, "More processors or GPUs"),
        ("-w n9", {}, "Requested node configuration is not available"),
        ("-w n[1", {}, "unbalanced brackets"),
        ("-m plane=2", {}, "--distribution: only block and cyclic"),
        ("", {"SLURM_NTASKS": "0"}, "SLURM_NTASKS must be a number above 0"),
    ],
)
def test_a_step_that_could_never_start_is_refused(flags, environ, problem):
    with pytest.raises(InputError, match=problem):
        step(flags, **environ)


def test_the_jobs_cpus_per_task_hold_unless_the_step_has_more_tasks():
    shape = Shape(cpus_per_task=2)
    assert step("-n1 --exact", [4], shape).place([])[0].cpus == [0, 1]
    assert step("-n3 --exact", [4], shape).place([])[0].cpus == [0, 1, 2]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.lists(st.tuples(*[st.integers(1, 4)] * 2)))
def test_no_two_steps_hold_the_same_cpu(cpus, requests):
    held = []
    for tasks, each in requests:
        if sum(count // each for count in cpus) >= tasks:
            room = step(f"-N1-4 -n{tasks} -c{each}", cpus).place(held) or []
            assert sorted(rank for holding in room for rank in holding.ranks) in ([], [*range(tasks)])
            assert all(len(holding.cpus) == each * len(holding.ranks) for holding in room)
            held += room
    taken = [(holding.node, cpu) for holding in held for cpu in holding.cpus]
    assert len(taken) == len({*taken})
    assert all(cpu < cpus[node] for node, cpu in taken)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("0 a\n", "no command for task 1"),
        ("0-1 a\n1 b\n", "line 2"),
        ("2 a\n", "no range"),
        ("* 'a\n", "line 1"),
    ],
)
def test_a_bad_file_of_programs_is_refused(tmp_path, text, problem):
    (tmp_path / "programs").write_text(text)
    with pytest.raises(InputError, match=problem):
        commands_by_rank([bytes(tmp_path / "programs")], 2)
