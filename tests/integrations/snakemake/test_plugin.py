"""`snakemake --executor pilotage`, with the real Snakemake and Pilotage installed as a package."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from commands import PATIENCE
from environments import ROOT, cached_environment
from waiting import wait_until

pytestmark = pytest.mark.timeout(900)  # The first builds the environment.
PAGE = (ROOT / "docs/how-to/snakemake.md").read_text()
STUCK = 'rule stuck:\n    output: "never"\n    shell: "touch began; sleep 600"\n'


@pytest.fixture(scope="module")
def venv():
    return cached_environment("snakemake", ["pytest"], extra="snakemake")


@pytest.fixture
def snakemake(venv, programs):
    """Writes a Snakefile, and gives the command that runs it."""
    programs.env["XDG_CACHE_HOME"] = str(programs.folder / "cache")

    def command(snakefile, *flags):
        (programs.folder / "Snakefile").write_text(snakefile)
        return venv / "bin/snakemake", "--executor", "pilotage", "--jobs", 4, "--scheduler", "greedy", *flags

    return command


def test_the_suite_of_the_plugin_interface_passes(venv, programs):
    suite = shutil.copy(Path(__file__).with_name("interface_suite.py"), programs.folder)
    pytest_there = (venv / "bin/python", "-m", "pytest", "-q", "--basetemp", "base")
    assert "2 passed" in programs.run(*pytest_there, suite, XDG_CACHE_HOME=str(programs.folder / "cache"))


def test_the_documented_rule_gets_its_resources_on_a_running_matcher(snakemake, programs, pilotage):
    pilotage.start_matcher()
    pilotage.start_pilot("--cpus", 4, "--mem", "4G", "--gpus", 1)
    [rule] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    programs.run(*snakemake(rule, "--pilotage-dir", pilotage.state))
    [job] = pilotage.jobs()
    assert (job["name"], job["state"], job["time"]) == ("train", "Done", 1800)
    assert job["resources"] == {"cpus": 2, "mem": 2000 * 2**20, "gpus": 1}
    assert (programs.folder / "model.txt").read_text() == "2 CPUs, GPU 0\n"


def test_failures_are_explained_and_the_rest_goes_on(snakemake, programs):
    snakefile = """
rule all:
    input: "bad", "wide", "quoted", "good", "grouped"
rule bad:
    output: "bad"
    shell: "touch bad; echo $((6 * 7)) went wrong >&2; exit 3"
rule wide:
    output: "wide"
    threads: 64
    shell: "touch wide"
rule quoted:
    output: "quoted"
    resources: gpu="99"
    shell: "touch quoted"
rule grouped:
    output: "grouped"
    group: "together"
    resources: gpu=77
    shell: "touch grouped"
rule good:
    output: "good"
    shell: "touch good"
"""
    earlier = [programs.folder / f".snakemake/pilotage/2020-01-0{day}T120000-abcd_123" for day in range(1, 8)]
    for day, folder in enumerate(earlier):
        folder.mkdir(parents=True)
        os.utime(folder, (day, day))
    said = programs.run(
        *snakemake(snakefile, "--keep-going", "--pilotage-cpus", 2, "--cores", 64), exit_code=1
    )
    assert [folder for folder in earlier if folder.exists()] == earlier[2:]
    assert "42 went wrong" in said
    assert "it needs 64 CPUs" in said
    assert "it needs 99 GPUs" in said
    assert "it needs 77 GPUs" in said
    assert [name for name in ("bad", "wide", "good") if (programs.folder / name).exists()] == ["good"]
    wait_until(lambda: not programs.descendants(), PATIENCE)


@pytest.mark.parametrize("shared", [True, False])
def test_ctrl_c_kills_the_jobs(snakemake, programs, pilotage, shared):
    if shared:
        pilotage.start_matcher()
        pilotage.start_pilot()
    process = programs.start(*snakemake(STUCK, *(["--pilotage-dir", pilotage.state] if shared else [])))
    programs.wait_for_file(process, "began")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(PATIENCE) != 0
    assert not [command for command in programs.descendants() if command.startswith(b"sleep")]
    wait_until(lambda: not programs.descendants(), PATIENCE)
    [folder] = [pilotage.state] if shared else programs.folder.glob(".snakemake/pilotage/*")
    assert pilotage.states("--dir", folder) == ["Killed"]


def test_a_folder_with_no_matcher_is_refused(snakemake, programs):
    said = programs.run(*snakemake(STUCK, "--pilotage-dir", "nowhere"), exit_code=1)
    assert "Pilotage: no matcher is running on" in said
    assert "Traceback" not in said
