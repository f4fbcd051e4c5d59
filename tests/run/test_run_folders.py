"""Old runs' state folders are removed, and never one that is in use."""

import os
import time

import pytest
from msgspec import structs

from commands import Pilotage
from pilotage.core.errors import PilotageError
from pilotage.run.folders import new_run_folder
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import Ownership, read_claim

HOUR = 3600


def age(folder, seconds):
    for path in (folder, *folder.glob("owner.lock/*")):
        os.utime(path, (time.time() - seconds,) * 2)


def finished_runs(parent, count):
    folders = []
    for number in range(count):
        folders.append(new_run_folder(parent))
        (folders[-1] / "store.db").touch()
        age(folders[-1], count - number)
    return folders


def test_only_the_latest_stay_with_whatever_the_user_put_there(tmp_path):
    runs, elsewhere = tmp_path / "runs", tmp_path / "elsewhere"
    (renamed,), (linked,) = finished_runs(runs, 1), finished_runs(elsewhere, 1)
    theirs = [renamed.rename(runs / "paper-run"), runs / linked.name, new_run_folder(runs)]
    theirs[1].symlink_to(linked)
    folders = finished_runs(runs, 9)
    assert set(runs.iterdir()) == {*theirs, *folders[-6:]}
    assert (linked / "store.db").exists()


def test_a_folder_stays_while_its_matcher_may_be_alive(tmp_path):
    runs = tmp_path / "runs"
    with Pilotage(tmp_path) as pilotage:
        live = pilotage.state = new_run_folder(runs)
        matcher = pilotage.start_matcher("--dir", live)
        owner = read_claim(StateFolder(live)).owner
        far = structs.replace(owner, process=structs.replace(owner.process, host="far", kernel="another"))
        recent, abandoned = new_run_folder(runs), new_run_folder(runs)
        for folder, hours in ((recent, 1), (abandoned, 25)):
            assert Ownership(StateFolder(folder), far).try_to_claim()
            age(folder, hours * HOUR)
        age(live, 25 * HOUR)
        finished_runs(runs, 7)
        assert [folder.exists() for folder in (live, recent, abandoned)] == [True, True, False]

        matcher.kill()
        matcher.wait()
        for seconds, stays in ((60, True), (HOUR, False)):
            age(live, seconds)
            new_run_folder(runs)
            assert live.exists() == stays


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "runs").touch()
    with pytest.raises(PilotageError, match=r"cannot make a state folder in .*runs"):
        new_run_folder(tmp_path / "runs")
