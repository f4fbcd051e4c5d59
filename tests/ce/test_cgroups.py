"""Delegated control groups, on folders that stand in for them. No test writes to a real one."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from pilotage.agent.node.cgroups import delegated_cgroup
from pilotage.ce.processes import cgroups
from pilotage.core.model.states import Outcome

M = 2**20
FILES = ("cgroup.procs", "cgroup.subtree_control", "cgroup.kill", "memory.max", "memory.oom.group")


def make_group(path):
    path.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        (path / name).touch()
    return path


@pytest.fixture
def writes(monkeypatch):
    """Plays the kernel, for this process: it moves processes, and lets no divided group hold one."""
    seen = []

    def write(group, name, value):
        group, name, value = Path(os.fsdecode(group)), name.decode(), value.decode()
        seen.append((group.name, name, value))
        if name == "cgroup.subtree_control":
            assert value == "-memory" or not (group / "cgroup.procs").read_text()
        elif name == "cgroup.procs" and value != "0":
            for file in (group.parent / name, group / "pilotage-others" / name):
                if file.exists():
                    file.write_text(" ".join(set(file.read_text().split()) - {value}))
            with open(group / name, "a") as file:
                file.write(f" {value}")

    def remove(path):
        for file in Path(os.fsdecode(path)).iterdir():
            file.unlink()
        rmdir(path)

    rmdir = os.rmdir
    monkeypatch.setattr(cgroups, "_write", write)
    monkeypatch.setattr(os, "rmdir", remove)
    return seen


def test_the_last_pool_to_leave_puts_the_group_back_as_it_was(tmp_path, writes):
    group = make_group(tmp_path / "study")
    (group / "cgroup.procs").write_text("11 12")
    with cgroups.divided(bytes(group)):
        with cgroups.divided(bytes(group)):
            pass
        assert (group / "pilotage-others/cgroup.procs").read_text().split() == ["11", "12"]
        assert writes[-1] == ("study", "cgroup.subtree_control", "+memory")
    assert ("study", "cgroup.subtree_control", "-memory") in writes
    assert (group / "cgroup.procs").read_text().split() == ["11", "12"]
    assert not (group / "pilotage-others").exists()


def test_the_limit_is_set_only_once_the_worker_has_left_the_jobs_group(tmp_path, writes):
    job = cgroups.JobCgroup(bytes(tmp_path), "w")
    with job.entered(100):
        assert writes == [("pilotage-w", "memory.max", "max"), ("pilotage-w", "cgroup.procs", "0")]
    assert writes[2] == ("pilotage-others", "cgroup.procs", "0")
    assert writes[-1] == ("pilotage-w", "memory.max", "100")
    job.remove()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("events", "outcome"),
    [("oom 1\noom_kill 2\n", Outcome.OUT_OF_MEMORY), ("oom 0\noom_kill 1\n", Outcome.FAILED)],
)
def test_a_kill_at_the_groups_own_limit_is_out_of_memory(make_rig, tmp_path, events, outcome):
    rig = make_rig(cgroup=make_group(tmp_path / "study"))
    key = rig.submit("echo $$ > up; exec sleep 1000", mem=100 * M)
    pid = int(rig.until_file("up"))
    (group,) = {*(tmp_path / "study").glob("pilotage-*")} - {tmp_path / "study/pilotage-others"}
    (group / "memory.events").write_text(events)
    os.kill(pid, signal.SIGKILL)
    result = rig.result(key)
    assert (result.outcome, result.mem_used == 100 * M) == (outcome, outcome is Outcome.OUT_OF_MEMORY)


@pytest.mark.parametrize(("line", "outcome"), [("true", Outcome.SUCCEEDED), ("kill -9 $PPID", Outcome.LOST)])
def test_a_jobs_group_goes_with_it_and_a_step_that_is_refused_costs_nothing(
    make_rig, tmp_path, line, outcome
):
    rig = make_rig(cgroup=make_group(tmp_path / "study"))
    key = rig.submit(f"ls {tmp_path}/study | grep -c pilotage- > count; {line}", mem=100 * M)
    assert (rig.result(key).outcome, (rig.folder / "count").read_text()) == (outcome, "2\n")
    assert [path.name for path in (tmp_path / "study").glob("pilotage-*")] == ["pilotage-others"]


@pytest.mark.parametrize(
    ("user", "owners", "systemd", "controllers", "own", "is_delegated"),
    [
        pytest.param(7, (0, 7), "", "cpu memory", "", True, id="handed over"),
        pytest.param(7, (0, 7), "", "memory", "/pilotage-others", True, id="divided by another pilot"),
        pytest.param(7, (7, 7), "yes", "memory", "", True, id="by the user's systemd"),
        pytest.param(7, (7, 7), "no", "memory", "", False, id="a terminal's"),
        pytest.param(7, (0, 0), "yes", "memory", "", False, id="Slurm's"),
        pytest.param(7, (0, 7), "", "cpu", "", False, id="no memory controller"),
        pytest.param(0, (7, 0), "yes", "memory", "", False, id="root"),
    ],
)
def test_what_counts_as_delegated(
    tmp_path, monkeypatch, user, owners, systemd, controllers, own, is_delegated
):
    group = make_group(tmp_path / "sys/fs/cgroup/app.slice/run.scope")
    (group / "cgroup.controllers").write_text(controllers)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"0::/app.slice/run.scope{own}\n")
    (tmp_path / "systemctl").write_text(f"#!{shutil.which('sh')}\necho {systemd}\n")
    (tmp_path / "systemctl").chmod(0o755)
    uids = dict(zip((group.parent, group), owners, strict=True))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.setattr(os, "geteuid", lambda: user)
        patch.setattr(Path, "stat", lambda path: os.stat_result((0, 0, 0, 0, uids[path], 0, 0, 0, 0, 0)))
        found = delegated_cgroup(tmp_path)
    assert found == (group if is_delegated else None)
