"""Each job's private folder, and its removal."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pilotage.ce.processes import tree
from pilotage.ce.scratch.folders import sweep_abandoned, worker_folder
from pilotage.ce.scratch.owner import own_name
from slow_fs import SlowFs
from waiting import wait_until

ONE_JOB = """
import sys
from pilotage.ce.job import Job
from pilotage.ce.pool import PoolCE
with PoolCE(1, scratch="scratch", grace=0.1) as pool:
    for line in sys.argv[1:]:
        pool.submit(Job(1, line))
        pool.wait()
        result = pool.task_results.pop(1)
        print(result.outcome, result.reason, flush=True)
"""


@pytest.mark.parametrize(
    "line",
    ["true", "touch $TMPDIR/x", "chmod 777 $TMPDIR", "rmdir $TMPDIR", "rmdir $TMPDIR; ln -s $PWD $TMPDIR"],
)
def test_each_job_gets_a_new_empty_private_folder(make_rig, line):
    rig = make_rig(1)
    for _ in range(3):
        assert rig.run(f"echo $TMPDIR; stat -c %a $TMPDIR; ls -A $TMPDIR; {line}").reason is None
        path, *rest = rig.output().split()
        assert rest == [b"700"]
        assert not os.path.lexists(path)


def test_links_are_not_followed_and_depth_is_no_limit(rig):
    (rig.folder / "keep").mkdir(0o500 | 0o200)
    (rig.folder / "keep/file").touch()
    deep = "import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')"
    assert rig.run(f'ln -s $PWD/keep $TMPDIR/link; cd $TMPDIR; "{sys.executable}" -c "{deep}"').reason is None
    assert rig.job_files() == []
    assert (rig.folder / "keep/file").exists()


def test_a_mount_is_not_entered(tmp_path):
    isolated = ["unshare", "--mount", "--map-root-user"][: 3 if os.geteuid() else 2]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs mount namespaces: run the tests as root")
    (tmp_path / "keep").mkdir()
    (tmp_path / "keep/file").touch()
    line = "mkdir $TMPDIR/m; touch $TMPDIR/junk; mount --bind keep $TMPDIR/m"
    printed = subprocess.check_output(
        [*isolated, sys.executable, "-c", ONE_JOB, line], cwd=tmp_path, text=True
    )
    assert printed == "succeeded warning: part of its scratch folder could not be removed\n"
    assert (tmp_path / "keep/file").exists()
    assert [path.name for path in tmp_path.glob("scratch/*/*/*")] == ["m"]


def test_an_ordinary_users_job_leaves_nothing_however_it_locks_it_up(user):
    folder = user.folder()
    locked = "cd $TMPDIR; mkdir -p a/b/c; touch a/b/c/f; chmod 500 a/b/c; chmod 0 a/b a . "
    daemon = "trap '' TERM; setsid sleep 1000 & echo $! >> daemons; kill -STOP $!"
    lines = [
        f"{daemon}; {locked}",
        f"{daemon}; {locked}; kill -9 $PPID; sleep 1000",
        "chmod 0 $TMPDIR/..",
        "true",
    ]
    done = user.run("-c", ONE_JOB, *lines, cwd=folder)
    assert done.stdout.splitlines() == [
        "succeeded None",
        "lost its worker died: killed by SIGKILL",
        "succeeded None",
        "succeeded None",
    ], done.stderr
    assert os.listdir(folder / "scratch") == []
    assert [pid for pid in (folder / "daemons").read_text().split() if os.path.exists(f"/proc/{pid}")] == []


def test_an_ordinary_user_is_told_of_a_read_only_scratch_folder(user):
    folder = user.folder()
    (folder / "scratch").mkdir(0o555)
    done = user.run("-c", ONE_JOB, "true", cwd=folder)
    assert done.stdout == f"launch_failed scratch folder {folder}/scratch is not writable\n", done.stderr


def test_a_sweep_leaves_other_users_folders_and_links_alone(tmp_path):
    if os.geteuid():
        pytest.skip("needs to make another user's folder: run the tests as root")
    ours, theirs, link = (worker_folder(bytes(tmp_path), f"0123456789ab-{n}") for n in range(3))
    for folder in (ours, theirs, tmp_path / "target"):
        os.makedirs(os.fsencode(folder) + b"/tmp1")
    os.chown(theirs, 65534, 65534)
    os.symlink(tmp_path / "target", link)
    sweep_abandoned(bytes(tmp_path))
    assert [os.path.exists(folder + b"/tmp1") for folder in (ours, theirs, link)] == [False, True, True]


def running_job(tmp_path, env=None, before="true"):
    """A pool in a process of its own, and the scratch folder of the job that waits in it."""
    line = (
        f"{before}; echo $TMPDIR > part; mv part path; until [ -e release ]; do sleep 0.05; done; ls $TMPDIR"
    )
    pool = subprocess.Popen(
        [sys.executable, "-c", ONE_JOB, line], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    )
    wait_until((tmp_path / "path").exists)
    return pool, Path((tmp_path / "path").read_text().strip())


@pytest.mark.parametrize("before", ["true", "rm $TMPDIR/../owner*"])
def test_a_sweep_spares_a_running_job(tmp_path, before):
    pool, folder = running_job(tmp_path, before=before)
    sweep_abandoned(bytes(tmp_path / "scratch"))
    assert folder.exists()
    (tmp_path / "release").touch()
    assert pool.communicate(timeout=60)[0] == "succeeded None\n"
    assert os.listdir(tmp_path / "scratch") == []


@pytest.mark.parametrize(
    ("changed", "age", "is_swept"),
    [
        ({}, 0, False),
        ({"started": b"1"}, 0, True),
        ({"started": b"1", "namespace": b"1"}, 0, False),
        ({"boot": b"0-0"}, 0, False),
        ({"boot": b"0-0"}, 10**9, True),
    ],
)
def test_a_sweep_takes_only_folders_whose_worker_is_surely_dead(tmp_path, changed, age, is_swept):
    own = dict(zip(("", "pid", "started", "boot", "namespace"), own_name().split(b"_"), strict=True))
    folder = Path(os.fsdecode(worker_folder(bytes(tmp_path), "0123456789ab-1")))
    (folder / "tmp1").mkdir(parents=True)
    owner = folder / b"_".join((own | changed).values()).decode()
    owner.touch()
    os.utime(owner, (time.time() - age,) * 2)
    sweep_abandoned(bytes(tmp_path))
    assert folder.exists() != is_swept


@pytest.mark.parametrize("lock_errno", [errno.ENOSYS, errno.ENOLCK])
def test_without_file_locks_a_pool_sweeps_the_dead_and_spares_the_living(tmp_path, lock_errno):
    env = os.environ | SlowFs(tmp_path / "scratch", lock_errno=lock_errno).env
    living, kept = running_job(tmp_path, env)
    (tmp_path / "path").unlink()
    dying, abandoned = running_job(tmp_path, env)
    doomed = tree.with_descendants([dying.pid])
    tree.send(doomed, signal.SIGSTOP)  # So that none cleans up after another.
    tree.send(doomed, signal.SIGKILL)
    dying.communicate()
    wait_until(lambda: not any(tree.read_proc(pid, "cmdline") for pid in doomed))
    assert abandoned.exists()

    until_swept = f"while [ -e {abandoned.parent} ]; do sleep 0.05; done"
    subprocess.run(
        [sys.executable, "-c", ONE_JOB, until_swept], cwd=tmp_path, env=env, timeout=60, check=True
    )
    assert kept.exists()
    (tmp_path / "release").touch()
    assert living.communicate(timeout=60)[0] == "succeeded None\n"
