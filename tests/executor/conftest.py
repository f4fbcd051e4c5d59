import time

import pytest

from commands import pilotage  # noqa: F401 (a fixture)
from pilotage import Executor
from programs import programs  # noqa: F401 (a fixture)


@pytest.fixture(scope="module")
def pool():
    with Executor(cpus=2, mem="4G", gpus=2) as pool:
        yield pool


@pytest.fixture
def gate(tmp_path):
    """A function that marks its arrival with a file, and then waits for the file `open`."""

    def wait(name):
        (tmp_path / name).touch()
        while not (tmp_path / "open").exists():
            time.sleep(0.01)
        return name

    yield wait
    (tmp_path / "open").touch()
