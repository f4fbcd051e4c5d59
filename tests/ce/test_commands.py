"""Containers and pods through the command line, on this machine and in a Slurm allocation."""

import os
import shlex
from pathlib import Path

import pytest

from commands import COMMAND, Pilotage
from matcher_rig import World
from pilotage.core.protocol.requests import ListJobs
from pilotage.core.results import ContainerStatus
from pilotage.records import job_record
from pilotage.selection import selector
from pool_rig import processes_with
from waiting import wait_until

EXAMPLE = Path(__file__).resolve().parents[2] / "configs/examples/pod.yaml"
ENDLESS = """
kind: Pod
metadata: {name: endless}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: wait
    command: [sh, -c, 'trap "" TERM; setsid sleep 1000 & touch /host/wait; wait']
    volumeMounts: [{name: host, mountPath: /host}]
  - name: main
    command: [sh, -c, 'touch $PILOTAGE_SCRATCH/file; echo $KEY > /host/main; sleep 1000']
    envFrom: [{secretRef: {name: keys}}]
    volumeMounts: [{name: host, mountPath: /host}]
  volumes: [{name: host, hostPath: {path: FOLDER}}]
---
{kind: Secret, metadata: {name: keys}, stringData: {KEY: SECRET}}
"""
UNEVEN = """
kind: Pod
metadata: {name: uneven}
spec:
  containers:
  - {name: quick, command: [sh, -c, 'echo over; exit 3']}
  - {name: slow, command: [sleep, '1000']}
"""


@pytest.fixture
def pilotage(runtime, tmp_path):
    with Pilotage(tmp_path) as commands:
        yield commands


def sbatch_run(slurm, pilotage, *arguments):
    line = shlex.join([*COMMAND, "run", "--scratch", "scratch", *map(str, arguments)])
    return slurm.sbatch(line, "--nodes=1", "--cpus-per-task=2", cwd=pilotage.folder)


def nothing_is_left(pilotage):
    scratch = pilotage.folder / "scratch"
    return processes_with(f"{scratch}/") == [] and os.listdir(scratch) == []


def test_a_task_list_runs_in_an_image(pilotage, runtime):
    tasks = pilotage.write("tasks.txt", "echo $APPTAINER_NAME $PILOTAGE_JOB_ID $(cat /data)\nexit 255\n")
    bind = pilotage.write("data", "bound") + ":/data:ro"
    done = pilotage("run", tasks, "--image", runtime.image, "--bind", bind, exit_code=1)
    assert done.stdout == "busybox.sif 1 bound\n"
    assert [attempt["outcome"] for attempt in pilotage.job(2)["attempts"]] == ["failed"]


def test_a_corrupt_image_is_rescheduled_and_then_fails_with_the_runtimes_message(pilotage):
    image = pilotage.write("corrupt.sif", "junk" * 1000)
    pilotage("run", "--image", image, "--max-reschedules", 1, "--", "true", exit_code=1)
    job = pilotage.job(1)
    assert [attempt["outcome"] for attempt in job["attempts"]] == ["launch_failed"] * 2
    assert "image format not recognized" in job["reason"]


def test_pilots_with_no_runtime_or_a_broken_one_cost_no_container_job(pilotage, runtime):
    (broken := pilotage.folder / "broken").mkdir()
    (broken / "apptainer").write_text("#!/bin/sh\necho 'FATAL: no user namespaces' >&2; exit 255")
    (broken / "apptainer").chmod(0o755)
    pilotage.start_matcher()
    pilotage.start_pilot("--name", "none", "--cpus", 1, env={"PATH": str(broken / "nowhere")})
    pilotage.submit("--image", runtime.image, "--array", "1-4", "--", "true")
    assert "container" in pilotage("why", 1).stdout
    pilotage.start_pilot("--name", "broken", "--cpus", 1, "--tag", "b", env={"PATH": str(broken)})
    wait_until(lambda: any(job["attempts"] for job in pilotage.jobs()), 60, "a launch on the broken pilot")
    pilotage("submit", "--wait", "--tag", "b", "--", "true")
    pilotage.start_pilot("--name", "good", "--cpus", 1)
    attempts = [attempt for job in pilotage.wait_for("1-4", "Done") for attempt in job["attempts"]]
    assert {(each["pilot"], each["outcome"]) for each in attempts} == {
        ("broken", "launch_failed"),
        ("good", "succeeded"),
    }


def test_a_containers_end_is_recorded_while_its_sibling_runs(pilotage, runtime):
    def codes():
        attempts = pilotage.job(1)["attempts"]
        statuses = attempts[0].get("containers", {}) if attempts else {}
        return {name: each["exit_code"] for name, each in statuses.items() if each["started_at"]}

    pilotage.start_matcher()
    pilotage.submit(pilotage.write("pod.yaml", UNEVEN), "--image", runtime.image)
    pilotage.start_pilot("--cpus", 1)
    wait_until(lambda: codes() == {"quick": 3, "slow": None}, 60, "the quick container's exit code")
    pilotage.wait_for(1, "Running")  # A start is reported only after a quarter of a second.
    assert pilotage("logs", 1, "--container", "quick").stdout == "over\n"


def test_a_containers_status_outlives_the_matcher_and_the_pilot():
    world, statuses = World(), {"quick": ContainerStatus(3, 1.0, 2.0)}
    job, pilot = world.add(), world.pilot("a")
    pilot.start()
    pilot.say(containers=[((job, 1, 0), statuses)])
    world.reboot()
    pilot.vanish()
    page = world.ask(ListJobs(selector(job), 0))
    (attempt,) = job_record(page.jobs[0], page).attempts
    assert (attempt.outcome, attempt.containers) == ("lost", statuses)
    world.connection.close()


def test_an_argo_shaped_pod_runs_in_an_allocation(slurm, pilotage, runtime):
    ended = slurm.wait(sbatch_run(slurm, pilotage, EXAMPLE, "--image", runtime.image))
    assert ended.exit_code == 0, ended.output
    (attempt,) = pilotage.job(1)["attempts"]
    codes = {name: status["exit_code"] for name, status in attempt["containers"].items()}
    assert codes == {"init": 0, "wait": 0, "main": 0}
    assert pilotage("logs", 1, "--container", "wait").stdout == "saved: Hello, world\n"
    assert nothing_is_left(pilotage)


@pytest.mark.parametrize(("how", "state"), [("cancel", "Killed"), ("scancel", "Waiting")])
def test_a_pod_that_is_ended_midway_leaves_nothing_and_shows_no_secret(slurm, pilotage, runtime, how, state):
    secret = os.urandom(8).hex()
    pod = pilotage.write(
        "pod.yaml", ENDLESS.replace("FOLDER", str(pilotage.folder)).replace("SECRET", secret)
    )
    allocation = sbatch_run(slurm, pilotage, pod, "--image", runtime.image)
    pilotage.wait_for_file("wait")
    pilotage.wait_for_file("main")
    pilotage("cancel", 1) if how == "cancel" else slurm.scancel(allocation)
    shown = slurm.wait(allocation).output
    assert pilotage.states() == [state], shown
    assert nothing_is_left(pilotage)
    assert set(slurm.node_states().values()) <= {"idle", "completing"}
    for command in (["show", 1], ["show", 1, "--json"], ["jobs", "--commands"], ["why", 1], ["batches"]):
        shown += pilotage(*command).stdout
    shown += "".join(path.read_text() for path in pilotage.state.rglob("*.log"))
    assert secret not in shown
