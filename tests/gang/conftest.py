import os
import shutil
import subprocess
from pathlib import Path

import pytest

from commands import pilotage  # noqa: F401 (a fixture)
from gang_rig import EXAMPLES, FAMILIES, OPENMPI_5
from sites import site  # noqa: F401 (a fixture)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A folder with allreduce.MPI and misbehave.MPI, for each family and for openmpi5."""
    compilers = {family: f"mpicc.{family}" for family in FAMILIES} | {"openmpi5": OPENMPI_5 / "bin/mpicc"}
    if not all(map(shutil.which, compilers.values())):
        pytest.skip("needs MPICH and Open MPI 4 and 5: run tests/testbed/install as root")
    folder = tmp_path_factory.mktemp("mpi")
    for source in (EXAMPLES / "allreduce.c", Path(__file__).with_name("misbehave.c")):
        for name, compiler in compilers.items():
            command = [compiler, source, "-o", folder / f"{source.stem}.{name}"]
            subprocess.run(command, check=True, env=os.environ | {"OMPI_CC": "gcc"})
    return folder


@pytest.fixture(autouse=True)
def mpi_keeps_to_loopback(monkeypatch):
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    monkeypatch.setenv("FI_TCP_IFACE", "lo")
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")  # The tests' nodes claim more CPUs than exist.
