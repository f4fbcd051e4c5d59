"""One matcher at a time, also where locks do not reach other hosts."""

import os
import signal

import pytest

from commands import PATIENCE
from pilotage.core.errors import FolderOwnedError
from pilotage.core.processes import ProcessIdentity
from pilotage.store.filesystem import mount_of
from pilotage.store.folder import StateFolder, write_json
from pilotage.store.ownership import Owner, Ownership, is_owned, read_owner, shared_lock

ELSEWHERE = ProcessIdentity("login2", 4242, "another kernel")


@pytest.fixture
def folder(tmp_path):
    return StateFolder(tmp_path)


def acquire(folder, *, take_over=False, slurm_says=None):
    return Ownership(folder, 0, take_over, lambda _: slurm_says)


def locks_reach(monkeypatch, other_hosts):
    monkeypatch.setattr("pilotage.store.ownership.locks_reach_other_hosts", lambda _: other_hosts)


@pytest.mark.parametrize("take_over", [False, True])
def test_a_held_lock_is_never_taken(folder, take_over):
    first = acquire(folder)
    first.record(Owner(ELSEWHERE, "service", "77"))
    with pytest.raises(FolderOwnedError, match="pid 4242 on login2 in Slurm job 77"):
        acquire(folder, take_over=take_over, slurm_says=False)
    first.release()
    assert (is_owned(folder), read_owner(folder)) == (False, None)


def test_readers_share_the_folder_and_keep_a_matcher_out(folder):
    owner = acquire(folder)
    with shared_lock(folder) as is_free:
        assert not is_free
    owner.release()
    with shared_lock(folder) as one, shared_lock(folder) as another:
        assert (one, another, is_owned(folder)) == (True, True, False)
        with pytest.raises(FolderOwnedError):
            acquire(folder)


@pytest.mark.parametrize(("allocation", "slurm_says"), [(None, False), ("77", True), ("77", None)])
def test_an_owner_that_may_live_on_another_host_needs_take_over(folder, monkeypatch, allocation, slurm_says):
    locks_reach(monkeypatch, False)
    write_json(folder.owner, Owner(ELSEWHERE, "service", allocation))
    with pytest.raises(FolderOwnedError, match=r"login2.*--take-over"):
        acquire(folder, slurm_says=slurm_says)
    assert read_owner(folder).process == ELSEWHERE
    taken = acquire(folder, take_over=True, slurm_says=slurm_says)
    assert is_owned(folder)
    taken.release()


@pytest.mark.parametrize(
    ("other_hosts", "owner"),
    [
        (True, Owner(ELSEWHERE, "service")),
        (False, Owner(ELSEWHERE, "run", "77")),
        (False, Owner(ProcessIdentity(os.uname().nodename, 1, "before a reboot"), "service")),
        (False, Owner(ProcessIdentity("h", os.getpid(), ProcessIdentity.own().kernel, -1), "service")),
    ],
    ids=["its lock is free", "its Slurm job ended", "this host rebooted", "its pid was reused"],
)
def test_an_owner_known_to_be_dead_is_no_obstacle(folder, monkeypatch, other_hosts, owner):
    locks_reach(monkeypatch, other_hosts)
    write_json(folder.owner, owner)
    taken = acquire(folder, slurm_says=False)
    assert is_owned(folder)
    taken.release()


@pytest.mark.parametrize(
    ("mount", "reaches"),
    [
        ("nfs4 rw,local_lock=none", True),
        ("nfs rw,nolock", False),
        ("lustre rw,flock", True),
        ("lustre rw,localflock", False),
        ("fuse.sshfs rw", False),
    ],
)
def test_the_innermost_mount_says_how_far_locks_reach(tmp_path, mount, reaches):
    (table := tmp_path / "mounts").write_text(
        f"a / ext4 rw 0 0\nb /my\\040home {mount} 0 0\nc /my nfs nolock 0 0\n"
    )
    assert mount_of("/my home/study", table).locks_reach_other_hosts is reaches


def test_take_over_on_the_command_line(pilotage):
    (hook := pilotage.folder / "hook").mkdir()
    (hook / "sitecustomize.py").write_text(
        "from pilotage.store import ownership\nownership.locks_reach_other_hosts = lambda _: False\n"
    )
    pilotage.submit("--", "true")
    pilotage.env["PYTHONPATH"] = str(hook)
    write_json(pilotage.state / "owner.json", Owner(ELSEWHERE, "service"))
    assert "--take-over" in pilotage("matcher", "start", exit_code=3).stderr
    pilotage("matcher", "start", "--detach", "--take-over")
    assert pilotage.status()["matcher"]["alive"]
    assert pilotage.states() == ["Waiting"]


def test_a_matcher_that_was_taken_over_leaves_without_writing(pilotage):
    matcher, folder = pilotage.start_matcher(), StateFolder(pilotage.state)
    pilotage.submit("--", "true")
    matcher.send_signal(signal.SIGSTOP)
    write_json(folder.owner, Owner(ELSEWHERE, "service"))
    before = {path: path.read_bytes() for path in folder.path.glob("store.db*")}
    matcher.send_signal(signal.SIGCONT)
    assert matcher.wait(PATIENCE) == 3
    assert "taken over by the matcher with pid 4242 on login2" in matcher.log.read_text()
    assert {path: path.read_bytes() for path in folder.path.glob("store.db*")} == before
    assert read_owner(folder).process == ELSEWHERE
