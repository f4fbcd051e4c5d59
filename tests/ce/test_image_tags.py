"""Tags that move, on a registry on loopback."""

import json
from base64 import b64encode

import pytest

from commands import Pilotage
from pilotage.submit.registry import digest_of_tag
from registry import digest_of

PRINT = "--", "sh", "-c", "echo $FROM_IMAGE"


@pytest.fixture
def pilotage(registry, tmp_path):
    with Pilotage(tmp_path) as commands:
        commands.env["PILOTAGE_CONFIG_IMAGE_CACHE"] = str(tmp_path / "cache")
        yield commands


def test_a_batch_keeps_to_one_image_and_a_new_submission_follows_the_tag(pilotage, registry):
    work = "--image", f"docker://{registry.address}/busybox:1", "--array", "1-2", *PRINT
    pilotage("submit", *work)
    registry.push("mended")  # Before anything was fetched.
    assert pilotage("run").stdout == "image\nimage\n"
    assert f"2 jobs: {work[1]} changed" in pilotage("run", "--dry-run", *work).stdout
    assert pilotage("run", *work).stdout == "mended\nmended\n"
    fetched = len(registry.requests)
    assert "kept 2 jobs" in pilotage("run", *work).stderr
    assert (pilotage("run", *work[:2], *PRINT).stdout, len(registry.requests)) == ("mended\n", fetched)

    registry.login = "one that nobody has"
    done = pilotage("run", *work[:2], *PRINT)
    assert done.stdout == "mended\n"
    assert f"Cannot ask whether {work[1]} has changed (HTTP Error 401" in done.stderr


def test_another_folder_bound_at_the_same_place_reruns(pilotage, registry, tmp_path):
    def run(bind):
        image = f"docker://{registry.address}/busybox:1"
        return pilotage("run", "--image", image, "--bind", bind, "--array", "1", "--", "cat", "/mnt/data")

    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "data").write_text(name)
    assert [run(f"{tmp_path}/{name}:/mnt").stdout for name in ("one", "two")] == ["one", "two"]
    (tmp_path / "two").rename(tmp_path / "renamed")
    assert "kept 1 job" in run(f"{tmp_path}/renamed:/mnt:ro").stderr


def test_a_sif_is_fetched_by_its_digest_too(pilotage, registry):
    pilotage("run", "--image", f"oras://{registry.address}/sif:1", "--", "true")
    assert f"/v2/sif/manifests/{digest_of(registry.manifests['sif'])}" in registry.requests


def test_a_lookup_logs_in_as_apptainer_does(registry, tmp_path):
    secret = b64encode(b"user:word").decode()
    image, registry.login = f"docker://{registry.address}/busybox".encode(), f"Basic {secret}"
    home = {"HOME": str(tmp_path)}
    with pytest.raises(OSError, match="401"):
        digest_of_tag(image, home, 60)
    right = digest_of(registry.manifests["busybox"]).encode()
    variables = {"APPTAINER_DOCKER_USERNAME": "user", "APPTAINER_DOCKER_PASSWORD": "word"}
    assert digest_of_tag(image, home | variables, 60) == right
    (tmp_path / ".apptainer").mkdir()
    logins = {"elsewhere.invalid": {"auth": "other"}, registry.address: {"auth": secret}}
    (tmp_path / ".apptainer/docker-config.json").write_text(json.dumps({"auths": logins}))
    assert digest_of_tag(image, home, 60) == right
