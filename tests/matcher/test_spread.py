"""Batch jobs that may span nodes: one member on each, with the share of its tasks."""

import pytest
from msgspec.structs import replace

from matcher_rig import World, stage
from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import BatchJob, Shape
from pilotage.inputs.formats.batch_script.sizing import sized

MIB = 2**20


def cluster(*cpus):
    world = World()
    for number, count in enumerate(cpus):
        world.pilot(f"p{number}", count, mem=1000 * MIB, gpus=2)
    return world


def add(world, **fields):
    made, shape = stage(), Shape(**fields)
    batch_job = BatchJob(b"#!/bin/sh\n", b"job", b"user", b"/", b"host", shape)
    template = sized(replace(made.template, batch_job=batch_job), shape)
    return world.run(replace(made, template=template), key=None).ids.first()


def shares(world, job):
    members = world.machine.granting.open[job].members
    return [(each.key[2], each.resources.cpus // 1000, each.resources.mem // MIB) for each in members]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"tasks": 3}, [(0, 3, 0)]),
        ({"tasks": 6, "mem": 700}, [(0, 4, 700), (4, 2, 700)]),
        ({"tasks": 3, "cpus_per_task": 2, "mem_per_cpu": 10}, [(0, 4, 40), (2, 2, 20)]),
        ({"tasks": 4, "mem_per_cpu": 500}, [(0, 2, 1000), (2, 2, 1000)]),
        ({"nodes": 2, "tasks": 4}, [(0, 3, 0), (3, 1, 0)]),
        ({"nodes": 2, "tasks_per_node": 2}, [(0, 2, 0), (2, 2, 0)]),
        ({"tasks": 5, "tasks_per_node": 2}, [(0, 2, 0), (2, 2, 0), (4, 1, 0)]),
        ({"nodes": 3}, [(0, 1, 0), (1, 1, 0), (2, 1, 0)]),
        ({"nodes": 1, "max_nodes": 3, "tasks": 5}, [(0, 4, 0), (4, 1, 0)]),
        ({"tasks": 3, "gpus_per_task": 1}, [(0, 2, 0), (2, 1, 0)]),
        ({"nodes": 2, "tasks": 20, "overcommit": True}, [(0, 1, 0), (10, 1, 0)]),
    ],
)
def test_each_node_gives_what_its_tasks_need_also_after_a_restart(fields, expected):
    world = cluster(4, 4, 2)
    job = add(world, **fields)
    assert shares(world, job) == expected
    world.reboot()
    assert shares(world, job) == expected


def test_the_job_ends_with_its_script_and_frees_every_node():
    world = cluster(4, 2)
    first, second = world.pilots.values()
    job = add(world, tasks=6)
    first.start(), second.start()
    first.finish()
    assert second.cancels == {(job, 1, 4)}
    second.finish()
    assert world.state(job) == "Done"
    assert shares(world, add(world, tasks=6)) == [(0, 4, 0), (4, 2, 0)]


def test_narrow_jobs_do_not_starve_it():
    world = cluster(2, 2)
    world.add(4)
    wide = add(world, tasks=4)
    world.add(20)
    assert world.run_out().index(wide) == 4


def test_too_few_nodes_are_explained():
    world = cluster(8)
    assert "its 2 tasks on 2 nodes cannot be laid out on 1 pilot" in str(world.why(add(world, nodes=2)))


def test_a_retry_can_give_each_node_more_memory():
    world = cluster(1, 1)
    job = add(world, nodes=2, mem=10)
    for pilot in world.pilots.values():
        pilot.fail()
    world.retry(job, mem=20 * MIB)
    assert shares(world, job) == [(0, 1, 20), (1, 1, 20)]


def test_a_shape_that_contradicts_itself_is_refused():
    with pytest.raises(InputError, match="5 tasks do not fit on 2 nodes with 2 on each"):
        add(cluster(), nodes=2, tasks=5, tasks_per_node=2)
