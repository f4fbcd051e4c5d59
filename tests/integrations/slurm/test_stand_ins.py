"""The stand-ins' executables and their server, with no pilot."""

import os
import subprocess
import sys

import pytest

from commands import PATIENCE
from pilotage import Client, InputError
from pilotage.backends import find_allocation
from pilotage.backends.commands import run_with_deadline
from pilotage.core.payload.stand_ins import HANDLER_MODULE, OUTER_ALLOCATION, lay_out
from pilotage.gang.processes import own_module
from pilotage.integrations.slurm import server as server_module
from pilotage.integrations.slurm.server import StandInServer

ALONE = ["/bin/echo", "alone"]


@pytest.fixture
def server(tmp_path):
    with Client(tmp_path) as client, StandInServer(client, print, {}) as server:
        yield server


def call(folder, *argv, **options):
    argv = [f"{folder}/{argv[0]}", *argv[1:]]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, **options)
    return done.returncode, done.stdout + done.stderr


def test_a_stand_in_is_served_if_it_can_be_and_else_starts_the_handler(tmp_path, server):
    served = lay_out(str(tmp_path), ALONE, server.name)
    assert call(served, "sinfo", "-V") == (0, "slurm 22.05.8\n")
    assert call(served, "srun", "-V") == (0, f"alone srun {tmp_path}  -V\n")
    assert call(lay_out(str(tmp_path), ALONE, "nobody"), "sinfo", "-V")[1].startswith("alone")
    (other := tmp_path / "other").mkdir()
    assert call(lay_out(str(other), ALONE, server.name), "sinfo", "-V")[1].startswith("alone")


def test_a_server_whose_threads_are_all_busy_leaves_the_call_to_the_stand_in(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "_MOST_THREADS", 1)
    with Client(tmp_path) as client, StandInServer(client, print, {}) as server:
        assert call(lay_out(str(tmp_path), ALONE, server.name), "sinfo", "-V")[1].startswith("alone")


def test_two_servers_of_one_folder_differ_and_a_later_one_reuses_a_name(tmp_path, server):
    with Client(tmp_path) as client:
        with StandInServer(client, print, {}) as second:
            assert second.name != server.name
        with StandInServer(client, print, {}) as third:
            assert third.name == second.name


@pytest.mark.parametrize("is_served", [True, False])
def test_an_endless_script_is_refused(tmp_path, server, is_served):
    folder = lay_out(str(tmp_path), own_module(HANDLER_MODULE), server.name * is_served)
    with open("/dev/zero") as endless:
        code, said = call(folder, "sbatch", stdin=endless)
    assert (code, said.partition(" the limit")[0]) == (1, "sbatch: error: the script is larger than")


def test_a_python_whose_path_does_not_fit_a_first_line_still_runs_them(tmp_path, server, monkeypatch):
    (python := tmp_path / "my python's").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    assert call(lay_out(str(tmp_path), ALONE, server.name), "squeue", "-V") == (0, "slurm 22.05.8\n")


def test_a_folder_that_cannot_serve_on_a_path_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="colon"):
        lay_out(f"{tmp_path}/a:b", ALONE)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(InputError, match="noexec"):
        lay_out(str(tmp_path), ALONE)


def test_pilotages_own_calls_pass_over_the_stand_ins(tmp_path):
    (tmp_path / "squeue").symlink_to("/bin/echo")
    path = f"{lay_out(str(tmp_path), ALONE)}:{tmp_path}"
    assert run_with_deadline(["squeue", "real"], {"PATH": path})[0] == "real\n"


@pytest.mark.parametrize(
    ("job_id", "outer", "found"),
    [("70000000", "12 3", ("12", 3)), ("70000000", " 0", (None, 0)), ("15", "12 3", ("15", 1))],
)
def test_in_a_batch_job_the_allocation_is_the_pilots(job_id, outer, found):
    allocation = find_allocation(
        {"SLURM_JOB_ID": job_id, "SLURM_RESTART_COUNT": "1", OUTER_ALLOCATION: outer}
    )
    assert (allocation.id, allocation.restarts) == found
