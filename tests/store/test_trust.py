"""A state folder that others could change is not believed."""

import os
import stat

import pytest

from pilotage import Client
from pilotage.core.errors import InputError
from pilotage.store.folder import StateFolder

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
NOBODY = 65534


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "state").mkdir(0o700)
    return StateFolder(tmp_path / "state")


def refusal(folder):
    """The same for a matcher or a pilot, which create the folder, and for a client."""
    with pytest.raises(InputError) as created:
        folder.create()
    with Client(folder.path) as client, pytest.raises(InputError) as looked:
        client.status()
    assert str(created.value) == str(looked.value)
    assert not folder.output.exists()
    return str(created.value)


@pytest.mark.parametrize("mode", [0o777, 0o775, 0o1777])
def test_an_open_folder_with_only_private_files_is_closed(folder, mode):
    folder.access.touch(0o600)
    folder.path.chmod(mode)
    folder.create()
    assert stat.S_IMODE(folder.path.stat().st_mode) & 0o777 == 0o700


def test_an_open_folder_that_may_be_shared_on_purpose_is_refused_and_keeps_its_mode(folder):
    (folder.path / "paper.tex").touch()
    (folder.path / "paper.tex").chmod(0o644)
    folder.path.chmod(0o775)
    assert refusal(folder).startswith(f"others can write to the state folder {folder}")
    assert stat.S_IMODE(folder.path.stat().st_mode) == 0o775
    folder.path.chmod(0o755)
    folder.create()


def test_a_store_that_others_can_write_to_is_refused(folder):
    folder.database.touch()
    folder.database.chmod(0o664)
    folder.path.chmod(0o755)
    assert refusal(folder).startswith(f"others can write to {folder.database}")


@as_root
def test_another_users_folder_or_file_is_refused(folder):
    folder.access.touch(0o600)
    os.chown(folder.access, NOBODY, -1)
    assert "access.json was put there by another user" in refusal(folder)
    os.chown(folder.path, NOBODY, -1)
    assert "belongs to another user" in refusal(folder)


def test_a_pilot_follows_no_access_file_in_a_folder_that_has_been_opened(pilotage):
    pilotage.submit("--", "true")
    folder = StateFolder(pilotage.state)
    assert folder.read_access()
    for path in (folder.path, folder.access):
        path.chmod(0o777)
    assert folder.read_access() is None
    assert "others can write" in pilotage("pilot", exit_code=2).stderr
