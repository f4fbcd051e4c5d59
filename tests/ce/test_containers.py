"""Jobs in one container, under real Apptainer."""

import os
import signal
import sys

import pytest

from pilotage.ce.processes import tree
from pilotage.core.model.pod import Container, Pod
from pilotage.core.model.states import Outcome
from pilotage.core.results import Fault
from pool_rig import parent_of, read_proc

pytestmark = pytest.mark.usefixtures("runtime")  # On PATH before any pool starts.

AWKWARD = "a,b=c 'single' \"double\"\n$(echo no) `echo no` $HOME \\ \udcff"
SAVES_ON = "trap 'basename /saved; exit 0' {}; echo $$ > up; while :; do sleep 0.02; done"


def until_it_runs(rig):
    """A payload that its worker has not yet seen to start is killed, and not signalled."""
    rig.until_file("up")
    rig.until(rig.pool.take_started)


def test_a_payloads_255_is_its_result_whatever_it_prints(rig, image):
    result = rig.run(["sh", "-c", "echo 'FATAL: container creation failed' >&2; exit 255"], image=image)
    assert (result.outcome, result.reason) == (Outcome.FAILED, "exit code 255")
    assert rig.output(stream="stderr") == b"FATAL: container creation failed\n"


def test_an_image_needs_no_shell_even_for_a_bash_line(rig, runtime):
    for command in (["echo", "a", "b"], "[[ ! -e /bin/sh ]] && echo {a,b}"):
        assert rig.run(command, image=bytes(runtime.noshell_image)).outcome == Outcome.SUCCEEDED
        assert rig.output() == b"a b\n"


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"image": b"corrupt.sif"}, "image format not recognized"),
        ({"image": b"/nowhere.sif"}, "the image /nowhere.sif does not exist"),
        ({"binds": (b"/nowhere",)}, "mount source /nowhere doesn't exist"),
        ({"command": ["missing"]}, "cannot run missing: not found in the image"),
        ({"command": ["/etc/passwd"]}, "cannot run /etc/passwd: it is not executable"),
    ],
)
def test_a_container_that_does_not_start_is_not_blamed_on_the_runtime(rig, image, keywords, reason):
    (rig.folder / "corrupt.sif").write_bytes(b"junk" * 1000)
    result = rig.run(**{"command": ["true"], "image": image, **keywords})
    assert (result.outcome, result.fault, result.started_at) == (Outcome.LAUNCH_FAILED, None, None)
    assert result.reason.endswith(reason)


@pytest.mark.parametrize(
    "script", [None, "junk", "#!/bin/sh\necho 'ERROR  : no user namespaces' >&2; exit 1"]
)
def test_a_missing_or_broken_runtime_is_blamed(make_rig, apptainer, tmp_path, monkeypatch, script):
    if script:
        (tmp_path / "singularity").write_text(script)
        (tmp_path / "singularity").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    rig = make_rig()
    result = rig.run(["true"], image=bytes(apptainer.image), env={"PATH": str(apptainer.executable.parent)})
    assert (result.outcome, result.fault) == (Outcome.LAUNCH_FAILED, Fault.RUNTIME)
    assert (
        "singularity" in result.reason
        or result.reason == "the container runtime is broken: no user namespaces"
    )
    assert rig.run(["/bin/true"]).outcome == Outcome.SUCCEEDED


def test_the_runtime_may_be_named_singularity(make_rig, apptainer, tmp_path, monkeypatch):
    (tmp_path / "singularity").symlink_to(apptainer.executable)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    rig = make_rig(grace=1000)
    key = rig.submit(SAVES_ON.format("TERM"), image=bytes(apptainer.image))
    until_it_runs(rig)
    rig.pool.stop("walltime")
    assert (rig.result(key).checkpointed, rig.output()) == (True, b"saved\n")


def test_a_runtime_that_hangs_is_killed(make_rig, tmp_path, monkeypatch):
    (tmp_path / "apptainer").write_text("#!/bin/sh\ntrap '' TERM; /bin/sleep 1000")
    (tmp_path / "apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = make_rig(grace=1000).run(["true"], image=b"/", launch_timeout=0.3)
    assert result.reason == "did not start within the launch timeout of 0.3s"


def test_variables_arguments_and_folders_arrive_exactly(rig, image):
    (cwd := rig.folder / 'odd, "name":here').mkdir()
    (rig.folder / "data").write_text("bound")
    script = 'printf "%s\\0" "$OWN" "$BASE" "$1" "$PWD" "$(cat /data "$HOSTS")"; touch "$TMPDIR/x" made'
    result = rig.run(
        ["sh", "-c", script, "sh", AWKWARD],
        image=image,
        cwd=cwd,
        base_env={b"BASE": os.fsencode(AWKWARD), b"PATH": b"/nowhere"},
        env={"OWN": AWKWARD},
        binds=(bytes(rig.folder / "data") + b":/data:ro",),
        files={b"HOSTS": b" hosts"},
    )
    assert result.outcome == Outcome.SUCCEEDED
    assert os.fsdecode(rig.output()).split("\0")[:-1] == [*[AWKWARD] * 3, str(cwd), "bound hosts"]
    assert (cwd / "made").exists()


def test_libraries_are_the_images_and_the_gpus_not_the_pilots(make_rig, image, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    rig = make_rig()
    rig.run('echo "${LD_PRELOAD-none} $LD_LIBRARY_PATH"', image=image, env={"LD_LIBRARY_PATH": "/own"})
    assert rig.output() == b"none /own:/.singularity.d/libs\n"


def test_a_sites_variables_for_the_runtime_count_also_when_a_member_is_entered(make_rig, image, monkeypatch):
    monkeypatch.setenv("APPTAINER_BIND", "/etc/hostname:/site")
    monkeypatch.setenv("APPTAINERENV_FROM_SITE", "yes")
    rig = make_rig()
    key = rig.submit(
        'echo "$FROM_SITE" > up; sleep 1000',
        image=image,
        member=0,
        base_env={b"APPTAINER_CWD": b"/nowhere"},
        ready=b"[[ -e /site ]]",
    )
    rig.until(rig.pool.take_ready)
    assert rig.until_file("up") == "yes"
    rig.pool.end(key, Outcome.SUCCEEDED, "its leader ended")


def test_a_pods_containers_never_share_an_instance(rig, image):
    meet = b"touch /meet/$0; until [ -e /meet/a -a -e /meet/b ]; do sleep 0.02; done; echo $0"
    pod = Pod("p", tuple(Container(name, image, (b"sh", b"-c", meet, name.encode())) for name in "ab"))
    base_env = {b"APPTAINER_SHARENS": b"1"}
    result = rig.run((), pod=pod, base_env=base_env, binds=(bytes(rig.folder) + b":/meet",), time_limit=30)
    assert (result.reason, [rig.output(stream=f"stdout:{name}") for name in "ab"]) == (None, [b"a\n", b"b\n"])


def test_a_job_submitted_from_a_container_keeps_the_binds_that_the_node_has(rig, image):
    rig.run(["env", "-0"], image=image, binds=(b"/usr/share", b"/usr/share:/only-inside"))
    inside = dict(entry.split(b"=", 1) for entry in rig.output().split(b"\0")[:-1])
    result = rig.run("[[ -d /usr/share/doc && ! -e /only-inside ]]", image=image, base_env=inside)
    assert (result.outcome, result.reason) == (Outcome.SUCCEEDED, None)


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_a_payload_can_save_its_work_when_signalled(rig, image, name):
    key = rig.submit(SAVES_ON.format(name), image=image)
    until_it_runs(rig)
    rig.pool.stop("walltime") if name == "TERM" else rig.pool.warn(key, signal.SIGUSR1)
    result = rig.result(key)
    assert (result.outcome, result.checkpointed) == (Outcome.INTERRUPTED, True)
    assert rig.output() == b"saved\n"


@pytest.mark.parametrize(
    ("setting", "trace"), [("APPTAINER_UNSQUASH", "rootfs-"), ("APPTAINER_USERNS", "squashfuse")]
)
def test_what_the_runtime_leaves_after_sigkill_goes_with_the_job(make_rig, image, setting, trace):
    rig = make_rig(grace=0.2)
    key = rig.submit("setsid sleep 1000 & echo $$ > up; wait", image=image, base_env={setting.encode(): b"1"})
    runtime = parent_of(int(rig.until_file("up")))
    processes = tree.with_descendants([runtime])
    assert trace in str([*rig.scratch.glob("*/*/*/*"), *(read_proc(pid, "cmdline") for pid in processes)])
    os.kill(runtime, signal.SIGKILL)
    assert rig.result(key).reason == "killed by SIGKILL"
    assert [pid for pid in processes if os.path.exists(f"/proc/{pid}")] == []
    assert rig.job_files() == []


def test_a_members_check_and_companions_can_enter_its_image(rig, image):
    key = rig.submit(
        (), member=0, image=image, env={"A": "own"}, ready=b"[[ -e /.singularity.d && $A == own ]]"
    )
    rig.until(rig.pool.take_ready)
    enter = (
        "import json, os, sys; w = json.loads(os.environ['PILOTAGE_ENTER']); os.execv(w[0], w + sys.argv[1:])"
    )
    inside = ["sh", "-c", 'echo "$A $B $APPTAINER_NAME" > seen']
    rig.pool.run_beside(key, [sys.executable, "-c", enter, *inside], {"B": "beside"})
    assert rig.until_file("seen") == "own beside busybox.sif"
    rig.pool.end(key, Outcome.SUCCEEDED, "its leader ended")
    assert rig.result(key).outcome == Outcome.SUCCEEDED


def test_an_ordinary_user_can_run_a_sif_and_a_pod(user, runtime):
    code = """
import os, sys
from pilotage.ce.job import Job
from pilotage.ce.pool import PoolCE
from pilotage.core.model.pod import Container
from pilotage.core.model.pod import Pod
image = os.fsencode(sys.argv[1])
with PoolCE(1, scratch="scratch") as pool:
    pool.submit(Job(1, "id -u", image=image))
    pool.submit(Job(2, (), pod=Pod("p", (Container("c", image, (b"id", b"-u")),))))
    pool.wait()
print(*(result.reason for result in pool.task_results.values()))
"""
    path = f"{runtime.executable.parent}:{user.env['PATH']}"
    if user.run("-c", f"import os; os.stat({str(runtime.executable)!r})").returncode:
        pytest.skip(
            "needs an Apptainer that an ordinary user can reach: move the checkout to a public folder"
        )
    folder = user.folder()
    done = user.run("-c", code, runtime.image, cwd=folder, env={"PATH": path})
    assert done.stdout == "65534\n65534\nNone None\n", done.stderr
    assert os.listdir(folder / "scratch") == []


def test_a_pipeline_hides_no_failure_in_a_container(rig, image):
    for command in ("false | cat; true", ["sh", "-c", "false | cat; true"]):
        assert rig.run(command, image=image).reason == "false, in a pipeline: exit code 1"
