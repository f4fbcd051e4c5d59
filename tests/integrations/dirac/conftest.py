"""A virtual environment with the real DIRAC, kept in build/, and Pilotage installed in it as a package."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from environments import cached_environment

HERE = Path(__file__).resolve().parent


@pytest.fixture(scope="session")
def dirac_python():
    if not shutil.which("swig"):
        pytest.skip("needs swig to build M2Crypto: run tests/testbed/install as root")
    requirements = [line for line in (HERE / "requirements.txt").read_text().splitlines() if line[0] != "#"]
    return cached_environment("dirac", requirements, ["--no-deps", "dirac==9.1.22"]) / "bin/python"


@pytest.fixture
def scenario(dirac_python, tmp_path):
    """Play one function of scenarios.py with the real JobAgent, and return what it found."""

    def play(name, local_ce="Pilotage"):
        (tmp_path / "tmp").mkdir(exist_ok=True)
        folder = tmp_path / local_ce.replace("/", "-")
        folder.mkdir()
        # No configuration, credential or server of the developer's is within reach.
        env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "TMPDIR": str(tmp_path / "tmp")}
        with open(folder / "agent.log", "w") as log:
            argv = [dirac_python, HERE / "scenarios.py", name, local_ce]
            done = subprocess.run(
                argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=300
            )
        assert done.returncode == 0, (folder / "agent.log").read_text()
        return json.loads((folder / "found.json").read_text())

    return play
