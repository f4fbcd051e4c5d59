"""Pods, under real Apptainer."""

import glob
import os
import signal

import pytest

from pilotage.ce.drivers.pod.job import expand
from pilotage.core.model.pod import Container, File, Mount, Pod, Variable, Volume
from pilotage.core.model.states import Outcome
from pilotage.core.results import ContainerStatus
from pool_rig import read_proc

pytestmark = pytest.mark.usefixtures("runtime")  # On PATH before any pool starts.

FOREVER = "while :; do sleep 0.02; done"


@pytest.fixture
def container(image):
    def make(name, script, mounts=(), **keywords):
        keywords = {"image": image, "mounts": (Mount("host", b"/host"), *mounts), **keywords}
        return Container(name, command=(b"sh", b"-c", script.encode()), **keywords)

    return make


@pytest.fixture
def pod(tmp_path):
    def make(*containers, init=(), volumes=(), **keywords):
        return Pod(
            "p", containers, tuple(init), (Volume("host", host_path=bytes(tmp_path)), *volumes), **keywords
        )

    return make


def codes(result):
    return {name: status.exit_code for name, status in result.containers.items()}


def test_init_containers_run_in_turn_and_main_ones_together_beside_a_sidecar(container, pod, rig):
    meet = (
        "touch /host/{}; until [ -e /host/{} -a -e /host/up ]; do sleep 0.02; done; cat /host/order; exit {}"
    )
    init = [
        container("one", "echo 1 >> /host/order"),
        container("side", f"trap 'echo bye; exit 9' TERM; touch /host/up; {FOREVER}", sidecar=True),
        container("two", "echo 2 >> /host/order"),
    ]
    result = rig.run(
        (),
        pod=pod(
            container("a", meet.format("a", "b", 2)), container("b", meet.format("b", "a", 5)), init=init
        ),
    )
    assert (result.outcome, result.exit_code, result.reason) == (
        Outcome.FAILED,
        5,
        "container b: exit code 5",
    )
    assert codes(result) == {"one": 0, "side": 9, "two": 0, "a": 2, "b": 5}
    assert [rig.output(stream=f"stdout:{name}") for name in ("a", "side")] == [b"1\n2\n", b"bye\n"]
    statuses = result.containers
    assert (
        statuses["two"].ended_at
        <= statuses["a"].started_at
        <= statuses["a"].ended_at
        <= statuses["side"].ended_at
    )


def test_a_failing_init_container_ends_the_pod(container, pod, rig):
    result = rig.run(
        (), pod=pod(container("main", "true"), init=[container("one", "exit 3"), container("two", "true")])
    )
    assert (result.exit_code, result.reason) == (3, "init container one: exit code 3")
    assert result.containers["two"] == result.containers["main"] == ContainerStatus()


def test_a_container_that_cannot_be_launched_stops_its_siblings(container, pod, rig, image):
    result = rig.run((), pod=pod(container("good", FOREVER), Container("bad", image, (b"missing",))))
    assert result.outcome == Outcome.LAUNCH_FAILED
    assert result.reason == "container bad: cannot run missing: not found in the image"
    assert rig.job_processes() == []


def test_a_containers_end_is_news_at_once_and_outlives_the_worker(container, pod, rig):
    def is_known():
        statuses = rig.pool.container_news.get(key)
        return statuses and statuses["quick"].ended_at and statuses["slow"].started_at

    key = rig.submit((), pod=pod(container("quick", "exit 3"), container("slow", FOREVER)))
    rig.until(is_known)
    os.kill(rig.pool._running[key].pid, signal.SIGKILL)
    result = rig.result(key)
    assert (result.outcome, codes(result)) == (Outcome.LOST, {"quick": 3, "slow": None})
    assert rig.pool.container_news == {}


def test_the_pods_own_grace_counts(container, pod, rig):
    key = rig.submit((), pod=pod(container("deaf", f"trap '' TERM; echo > /host/up; {FOREVER}"), grace=0.1))
    rig.until_file("up")
    rig.pool.end(key, Outcome.CANCELLED, "by the user")
    assert codes(rig.result(key)) == {"deaf": 137}
    assert (rig.job_processes(), rig.job_files()) == ([], [])


def test_a_pod_may_outgrow_its_request_but_not_its_limit(container, pod, rig):
    hog = container("hog", "dd if=/dev/zero bs=40M count=1 | sleep 0.6")
    assert rig.run((), pod=pod(hog), mem=2**20).outcome == Outcome.SUCCEEDED
    hog = container("hog", "dd if=/dev/zero bs=40M count=1 | sleep 1000")
    assert rig.run((), pod=pod(hog, mem_limit=2**24), mem=2**20).outcome == Outcome.OUT_OF_MEMORY


def test_volumes_variables_and_the_working_folder(container, pod, rig):
    volumes = [
        Volume("work"),
        Volume("config", (File(b"bin/run", b"#!/bin/sh\necho ran", 0o755), File(b"one", b"1\n"))),
    ]
    mounts = [
        Mount("work", b"/tmp/work", sub_path=b"made/here"),
        Mount("config", b"/config", read_only=True),
        Mount("config", b"/tmp/work/nested/one", read_only=True, sub_path=b"one"),
    ]
    script = """/config/bin/run; cat /tmp/work/staged /tmp/work/nested/one; touch /config/x || echo read-only
        pwd; touch here /etc/here; echo "$B|$UID|$JOB$CUDA_VISIBLE_DEVICES|$SUBMITTER" '$(A) $$(A) $(JOB)'"""
    env = (Variable(b"A", b"$(B)", "data"), Variable(b"B", b"<$(A)>"), Variable(b"UID", b"1000"))
    main = container("main", script, mounts, env=env, working_dir=b"/new/folder")
    stage = container(
        "stage", "mkdir -p /w/made/here; echo staged > /w/made/here/staged", [Mount("work", b"/w")]
    )
    result = rig.run(
        (),
        pod=pod(main, init=[stage], volumes=volumes),
        base_env={b"SUBMITTER": b"x", b"CUDA_VISIBLE_DEVICES": b",2"},
        env={"JOB": "7"},
    )
    assert result.reason is None
    expected = ["ran", "staged", "1", "read-only", "/new/folder", "<$(B)>|1000|7,2| $(B) $(A) $(JOB)"]
    assert rig.output(stream="stdout:main").decode().splitlines() == expected


def test_variables_that_mean_something_to_bash_arrive_and_the_runtimes_tmpdir_does_not(pod, rig, image):
    names = b"GROUPS SECONDS RANDOM LINENO OPTIND PWD OLDPWD IFS UID dotted.na-me".split()
    main = Container("main", image, (b"env",), env=tuple(Variable(name, b"a b") for name in names))
    assert rig.run((), pod=pod(main)).reason is None
    seen = dict(line.split(b"=", 1) for line in rig.output(stream="stdout:main").splitlines())
    assert {name: seen.get(name) for name in names} == dict.fromkeys(names, b"a b")
    assert b"TMPDIR" not in seen


def test_a_link_does_not_lead_a_sub_path_out_of_its_volume(container, pod, rig):
    link = container("link", f"ln -s {rig.folder} /w/out", [Mount("work", b"/w")])
    main = container("main", "true", [Mount("work", b"/w", sub_path=b"out/new")])
    result = rig.run((), pod=pod(main, init=[link], volumes=[Volume("work")]))
    assert (result.outcome, result.reason) == (
        Outcome.LAUNCH_FAILED,
        "the path out/new leads out of its volume",
    )
    assert not (rig.folder / "new").exists()


def test_a_secret_reaches_its_container_and_shows_nowhere_else(container, pod, rig):
    secret = os.urandom(8).hex().encode()
    main = container("main", f'echo "$KEY" > /host/up; {FOREVER}', env=(Variable(b"KEY", secret, "data"),))
    holder = pod(main, volumes=[Volume("keys", (File(b"key", secret),))])
    key = rig.submit((), pod=holder)
    assert rig.until_file("up").encode() == secret
    assert [pid for pid in os.listdir("/proc") if secret in read_proc(pid, "cmdline")] == []
    rig.pool.end(key, Outcome.CANCELLED, "by the user")
    assert secret.decode() not in repr((holder, rig.result(key)))


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        (b"$(A)$(A)", b"$(B)$(B)"),
        (b"$$(A) $$$(B)", b"$(A) $b"),
        (b"$(C) $A $( $", b"$(C) $A $( $"),
        (b"$()", b"$()"),
    ],
)
def test_references_follow_kubernetes(text, expanded):
    assert expand(text, {b"A": b"$(B)", b"B": b"b"}) == expanded


def test_a_setup_runs_on_the_node_first_and_its_variables_reach_the_containers(container, pod, rig):
    main = container("main", 'echo "$MODE" $(cat /host/made) $(which sh)')
    result = rig.run((), pod=pod(main), setup=b"export MODE='a b' PATH=/nowhere:$PATH; echo early > made")
    assert (result.outcome, rig.output(stream="stdout:main")) == (Outcome.SUCCEEDED, b"a b early /bin/sh\n")
    result = rig.run((), pod=pod(main), setup=b"(exit 4)")
    assert (result.outcome, result.reason) == (Outcome.FAILED, "its setup: exit code 4")
    assert rig.output(stream="stdout:main") == b""


def test_a_bind_may_lie_in_a_pods_own_tmp(container, pod, rig):
    (rig.folder / "data").write_text("bound\n")
    binds = (bytes(rig.folder) + b":/tmp/deep/place:ro",)
    result = rig.run((), pod=pod(container("main", "cd /tmp/deep/place; cat data && ! touch x")), binds=binds)
    assert (result.outcome, rig.output(stream="stdout:main")) == (Outcome.SUCCEEDED, b"bound\n")


def test_a_pods_containers_share_a_dev_shm_that_goes_with_it(container, pod, rig):
    name = f"pilotage-test-{os.urandom(8).hex()}"
    init = [container("write", f"echo shared > /dev/shm/{name}")]
    inner = Mount("host", b"/dev/shm/within")
    rig.run(
        (), pod=pod(container("read", f"ls /dev/shm/within/. >&2 && cat /dev/shm/{name}", [inner]), init=init)
    )
    assert rig.output(stream="stdout:read") == b"shared\n"
    assert glob.glob(f"/dev/shm/{name}") + glob.glob(f"/dev/shm/*/{name}") == []
