import shutil
import subprocess
from pathlib import Path

import pytest

from commands import pilotage  # noqa: F401 (a fixture)
from gang_rig import EXAMPLES, FAMILIES
from sites import site  # noqa: F401 (a fixture)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A folder with allreduce.FAMILY and misbehave.FAMILY."""
    if not all(shutil.which(f"mpicc.{family}") for family in FAMILIES):
        pytest.skip("needs MPICH and Open MPI: run tests/testbed/install as root")
    folder = tmp_path_factory.mktemp("mpi")
    for source in (EXAMPLES / "allreduce.c", Path(__file__).with_name("misbehave.c")):
        for family in FAMILIES:
            subprocess.run([f"mpicc.{family}", source, "-o", folder / f"{source.stem}.{family}"], check=True)
    return folder


@pytest.fixture(autouse=True)
def mpi_keeps_to_loopback(monkeypatch):
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")  # The tests' nodes claim more CPUs than exist.
