import pytest

from ordinary_user import ordinary_user
from pool_rig import Rig
from registry import running_registry


@pytest.fixture
def make_rig(tmp_path):
    """Every test also checks that a shutdown leaves no process and no file."""
    rigs = []

    def make(cpus=2, **keywords):
        rigs.append(Rig(tmp_path, cpus, **keywords))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.pool.stop("the test is over")
        rig.pool.hurry()
        rig.pool.shutdown()
    for rig in rigs:
        assert rig.job_processes() == []
        assert list(rig.scratch.glob("pilotage-*")) == []


@pytest.fixture
def rig(make_rig):
    """With a grace so long that a test which wrongly waits for it fails."""
    return make_rig(grace=1000)


@pytest.fixture(scope="session")
def user():
    with ordinary_user() as ordinary:
        yield ordinary


@pytest.fixture
def runtime(apptainer, monkeypatch):
    monkeypatch.setenv("PATH", apptainer.env["PATH"])
    return apptainer


@pytest.fixture
def image(runtime):
    return bytes(runtime.image)


@pytest.fixture
def registry(runtime, monkeypatch):
    monkeypatch.setenv("APPTAINER_NOHTTPS", "1")
    with running_registry(runtime) as running:
        yield running
