"""Remote images, from a registry on loopback."""

import errno
import os
import signal

import pytest

from pilotage.ce.drivers.container import sif
from pilotage.core.model.pod import Container, Pod
from pilotage.core.model.states import Outcome
from slow_fs import SlowFs


def cached(folder):
    return sorted(path.suffix for path in (folder / "cache").iterdir() if path.suffix != ".lock")


def fail_locks(monkeypatch, folder, number):
    for name, value in SlowFs(folder / "cache", lock_errno=number).env.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("lock_errno", [0, errno.ENOSYS, errno.ENOLCK])
def test_an_image_is_fetched_once_for_all_jobs_and_pools(
    registry, make_rig, tmp_path, monkeypatch, lock_errno
):
    fail_locks(monkeypatch, tmp_path, lock_errno)
    rigs = [make_rig(image_cache=tmp_path / "cache") for _ in range(2)]
    image = f"oras://{registry.address}/sif:1".encode()
    registry.gate.clear()
    jobs = [(rig, rig.submit(["true"], image=image)) for rig in rigs for _ in range(2)]
    rigs[0].until(lambda: registry.downloads(registry.sif))
    assert cached(tmp_path) == [".part", *[".turn"] * bool(lock_errno)]
    registry.gate.set()
    assert [rig.result(key).reason for rig, key in jobs] == [None] * 4
    assert (registry.downloads(registry.sif), cached(tmp_path)) == (1, [".sif"])


def test_with_no_locks_a_killed_fetch_keeps_nobody_waiting(registry, make_rig, tmp_path, monkeypatch):
    fail_locks(monkeypatch, tmp_path, errno.ENOSYS)
    rig, image = make_rig(image_cache=tmp_path / "cache"), f"oras://{registry.address}/sif:1".encode()
    registry.gate.clear()
    key = rig.submit(["true"], image=image)
    rig.until(lambda: registry.downloads(registry.sif))
    [turn] = tmp_path.glob("cache/*.turn")
    os.kill(int(os.readlink(turn).partition("-")[0]), signal.SIGKILL)
    assert rig.result(key).outcome != Outcome.SUCCEEDED
    registry.gate.set()
    assert (rig.run(["true"], image=image).reason, cached(tmp_path)) == (None, [".sif"])


def test_variables_meant_for_the_users_own_pulls_do_not_move_or_change_a_fetch(registry, make_rig, tmp_path):
    rig, image = make_rig(image_cache=tmp_path / "cache"), f"docker://{registry.address}/busybox:1".encode()
    own = {
        b"APPTAINER_PULLDIR": bytes(tmp_path),
        b"APPTAINER_PULL_NAME": b"mine.sif",
        b"APPTAINER_SANDBOX": b"1",
    }
    assert rig.run(["true"], image=image, base_env=own).reason is None
    assert [path.is_file() for path in tmp_path.rglob("*.sif")] == [True]


def test_a_pod_uses_a_docker_images_entry_point_variables_and_folder(registry, make_rig, tmp_path):
    rig, image = make_rig(image_cache=tmp_path / "cache"), f"docker://{registry.address}/busybox:1".encode()
    containers = (
        Container("bare", image),
        Container("args", image, args=(b"a b", b"$(echo no)'\"")),
        Container("command", image, (b"sh", b"-c", b"echo $FROM_IMAGE $PWD"), working_dir=b""),
    )
    assert rig.run((), pod=Pod("p", containers)).reason is None
    printed = [rig.output(stream=f"stdout:{container.name}") for container in containers]
    assert printed == [b"[default]", b"[a b][$(echo no)'\"]", b"image /etc\n"]
    assert registry.downloads(registry.layer) == 1


def test_an_image_that_names_no_folder_starts_in_the_root(runtime, tmp_path):
    (torn := tmp_path / "torn.sif").write_bytes(runtime.image.read_bytes()[:5000])
    images = (runtime.image, runtime.sandbox, torn, tmp_path / "missing.sif")
    assert {sif.working_dir(bytes(image)) for image in images} == {b"/"}


def test_a_missing_image_fails_the_launch_with_the_registrys_answer(registry, make_rig, tmp_path):
    rig, image = make_rig(image_cache=tmp_path / "cache"), f"docker://{registry.address}/missing:1"
    results = [rig.result(key) for key in [rig.submit(["true"], image=image.encode()) for _ in range(2)]]
    assert {(result.outcome, result.fault) for result in results} == {(Outcome.LAUNCH_FAILED, None)}
    (reason,) = {result.reason for result in results}
    assert reason.startswith(f"cannot fetch {image}: ")
    assert "404" in reason
    assert cached(tmp_path) == []


def test_a_fetch_has_a_deadline_of_its_own(registry, make_rig, tmp_path):
    rig, image = make_rig(image_cache=tmp_path / "cache", fetch_timeout=1), f"oras://{registry.address}/sif:1"
    registry.gate.clear()
    result = rig.run(["true"], image=image.encode(), launch_timeout=1000)
    assert result.reason == f"cannot fetch {image}: not done within 1s"
    assert cached(tmp_path) == []


def test_only_the_default_cache_has_a_spare(registry, make_rig, tmp_path, monkeypatch):
    (blocked := tmp_path / "home").touch()  # Even root can make nothing below a file.
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    image = f"oras://{registry.address}/sif:1".encode()
    named = make_rig(image_cache=blocked / "named", spare_image_cache=tmp_path / "cache")
    assert named.run(["true"], image=image).reason.startswith(f"cannot write to the image cache {blocked}")
    rig = make_rig(spare_image_cache=tmp_path / "cache")
    assert [rig.run(["true"], image=image).reason for _ in range(2)] == [None, None]
    assert (registry.downloads(registry.sif), cached(tmp_path)) == (1, [".sif"])
