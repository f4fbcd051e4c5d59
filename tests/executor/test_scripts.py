"""Whole scripts: the documented ones, and how one that uses an executor can end."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

import pilotage as package
from commands import PATIENCE
from waiting import wait_until

PAGE = (Path(__file__).resolve().parents[2] / "docs/reference/python.md").read_text()
GUIDE = (Path(__file__).resolve().parents[2] / "docs/how-to/python.md").read_text()
REFERENCE = (Path(__file__).resolve().parents[2] / "docs/reference/executor.md").read_text()
NOTEBOOKS = (Path(__file__).resolve().parents[2] / "docs/how-to/notebooks.md").read_text()
STUCK = """
import subprocess, sys, pilotage

def stuck():
    subprocess.Popen(["setsid", "sleep", "600"])
    open("began", "w").close()
    sum(range(10**15))  # Never lets go of the GIL.

with pilotage.Executor(cpus=1, dir=sys.argv[1] if sys.argv[1:] else None) as pool:
    calls = [pool.submit(stuck) for _ in range(3)]
"""


@pytest.mark.parametrize("pages", [GUIDE + REFERENCE, NOTEBOOKS], ids=["python", "notebooks"])
def test_the_documented_examples_run(programs, pilotage, pages):
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 4)
    examples = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    assert len(examples) >= 4
    for example in examples:
        promised = re.findall(r"^ *print\(.*\)  # (.*)", example, re.MULTILINE)
        assert programs.run(sys.executable, pilotage.write("example.py", example)).splitlines() == promised


def test_the_page_names_the_public_surface():
    assert sorted(re.findall(r"^\| `pilotage\.(\w+)`", PAGE, re.MULTILINE)) == package.__all__
    assert all(getattr(package, name).__name__ == name for name in package.__all__)


def test_an_executor_that_is_never_shut_down_finishes_and_leaves_nothing(programs):
    script = """
import os, signal, subprocess, pilotage
os.register_at_fork(before=lambda: print("forked"))
handlers = [signal.getsignal(number) for number in range(1, 32)]
pool = pilotage.Executor(cpus=1)
pool.submit(lambda: subprocess.Popen(["setsid", "sleep", "600"]).pid).result()
print(handlers == [signal.getsignal(number) for number in range(1, 32)], flush=True)
pool.submit(print, "last call")
"""
    assert programs.run(sys.executable, "-P", "-c", script) == "True\nlast call\n"
    assert list(programs.tmp.iterdir()) == []
    wait_until(lambda: not programs.descendants(), PATIENCE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_script_that_is_ended_leaves_nothing(programs, number):
    script = programs.start(sys.executable, "-P", "-c", STUCK)
    programs.wait_for_file(script, "began")
    assert len(programs.descendants()) > 5
    os.killpg(script.pid, number)
    assert script.wait(PATIENCE) == -number
    wait_until(lambda: not programs.descendants(), PATIENCE)
    assert list(programs.tmp.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_script_that_is_ended_frees_a_shared_matchers_pilots(programs, pilotage, number):
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 2)
    script = programs.start(sys.executable, "-P", "-c", STUCK, pilotage.state)
    programs.wait_for_file(script, "began")
    os.killpg(script.pid, number)
    assert script.wait(PATIENCE) == -number
    wait_until(lambda: not programs.descendants(), PATIENCE)
    assert len(pilotage.wait_for("all", "Done", "Killed")) == 1


def test_in_an_allocation_every_node_takes_calls(slurm, tmp_path):
    (tmp_path / "spread.py").write_text("""
import glob, os, time, pilotage

def meet(data):
    assert data == bytes(2**21)
    open("on-" + os.environ["SLURMD_NODENAME"], "w").close()
    while len(glob.glob("on-*")) < 3:
        time.sleep(0.05)
    return os.environ["PILOTAGE_PILOT"]

with pilotage.Executor() as pool:
    room, data = pool._max_workers, pool.put(bytes(2**21))
    print("room:", room, "pilots:", len(set(pool.with_options(cpus=2).map(meet, [data] * 3))))
""")
    job = slurm.sbatch(f'"{sys.executable}" spread.py', "--nodes=3", "--cpus-per-task=2", cwd=tmp_path)
    ended = slurm.wait(job)
    assert (ended.state, ended.output.splitlines()[-1]) == ("COMPLETED", "room: 6 pilots: 3"), ended.output
    assert list(tmp_path.glob(".pilotage*")) == []
