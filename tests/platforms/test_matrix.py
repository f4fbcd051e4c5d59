"""On each platform that users have: the README's task list, a gang, and a run in a Slurm allocation."""

import ctypes
import json
import os
import pwd
import re
import shutil
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from environments import ROOT, copy_checkout
from gang_rig import check_allreduce
from old_kernel import hide_new_system_calls
from sites import assert_nothing_is_left
from slurm_cluster import path_to, running_cluster

pytestmark = pytest.mark.timeout(600)  # A first call downloads the dependencies.

NOBODY = pwd.getpwnam("nobody")
FAULT = re.compile(r"Traceback|[a-z]Warning: ")
CLONE_NEWNS = 0x20000
# Python's sqlite3 module was linked with functions that old libraries lack, and does not load without them.
NEWER_SQLITE = "void *sqlite3_serialize(void) { return 0; } int sqlite3_deserialize(void) { return 1; }"
# Each job waits for the other node, so that no quick node can take both.
ON_BOTH_NODES = "touch $SLURMD_NODENAME.seen; until [ $(ls *.seen | wc -l) = 2 ]; do sleep 0.1; done"


def installed(name):
    if not (ROOT / "build" / name / ".installed").exists():
        pytest.skip(f"needs build/{name}: run tests/testbed/install")
    return ROOT / "build" / name


class Machine:
    """Begins as the tests' own. A platform changes it, and says in `facts` how that must show."""

    def __init__(self, folder):
        self.folder, self.home, self.work = folder, folder / "home", folder / "work"
        self.home.mkdir()
        self.work.mkdir()
        self.checkout, self.identity, self.facts = ROOT, {}, {}
        self.slurm_version = None
        self.mpi_compiler, self.mpi_library = "mpicc.mpich", "libmpich"
        self.env = os.environ | {
            "PILOTAGE_CONFIG_SCRATCH": str(self.work / "scratch"),
            "UCX_NET_DEVICES": "lo",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }
        shutil.copytree(ROOT / "configs", self.work / "configs")
        shutil.copy(Path(__file__).with_name("facts.py"), self.work)

    def clone(self):
        """A checkout with no environment yet, for a platform that has a say in building one."""
        self.checkout = copy_checkout(self.home / "pilotage")

    def run(self, *argv, **env):
        """Its stdout. It must succeed."""
        __tracebackhide__ = True
        done = subprocess.run(
            argv,
            cwd=self.work,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
            **self.identity,
        )
        if done.returncode or FAULT.search(done.stderr):
            pytest.fail(f"{argv} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def pilotage(self, *words):
        return self.run(self.checkout / "bin/pilotage", *words)

    @property
    def python(self):
        """Pilotage's own."""
        return self.checkout / ".envs/run/bin/python"

    def assert_in_force(self, printed):
        facts = json.loads(printed)
        assert {name: facts[name] for name in self.facts} == self.facts


def conda_python(machine, version):
    machine.clone()
    machine.env["PATH"] = f"{installed(f'python-{version}')}/bin:{machine.env['PATH']}"
    machine.facts = {"python": version, "from_conda": True}


def sqlite(machine, version):
    library, names = installed(f"sqlite-{version}") / "lib/libsqlite3.so.0", machine.folder / "names.so"
    subprocess.run(["cc", "-shared", "-xc", "-o", names, "-"], input=NEWER_SQLITE.encode(), check=True)
    machine.env["LD_PRELOAD"] = f"{library} {names}"
    machine.facts = {"sqlite": version}


def ordinary_user(machine, _):
    machine.clone()
    subprocess.run(["chown", "-R", str(NOBODY.pw_uid), machine.home, machine.work], check=True)
    machine.identity = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
    machine.env |= {"HOME": str(machine.home), "PATH": "/usr/bin:/bin"}
    machine.facts = {"uid": NOBODY.pw_uid}


def read_only_home(machine, _):
    """As on many compute nodes. The checkout is in it, was set up on a login node, and then pulled."""
    ordinary_user(machine, _)
    machine.run(machine.checkout / "bin/setup", "run")
    os.utime(machine.checkout / ".envs/run/built-from", (0, 0))
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--bind", "--read-only", machine.home, machine.home], check=True)
    machine.facts["home_is_read_only"] = True


def linux(machine, _):
    hide_new_system_calls()
    machine.facts = {"pidfd_open": "ENOSYS"}


def slurm(machine, version):
    machine.env["PATH"], machine.slurm_version = path_to(version), version
    machine.facts = {"slurm": version}


def open_mpi(machine, version):
    prefix = installed(f"openmpi-{version}")
    assert machine.run(prefix / "bin/ompi_info", "--version").startswith(f"Open MPI v{version}.")
    machine.mpi_compiler, machine.mpi_library = prefix / "bin/mpicc", f"{prefix}/lib/libmpi.so"


PLATFORMS = [
    *((conda_python, version) for version in ("3.11", "3.12", "3.13", "3.14")),
    (sqlite, "3.26"),
    (sqlite, "3.34"),
    (ordinary_user, "nobody"),
    (read_only_home, "nobody"),
    (linux, "4.18"),
    (slurm, "24.11"),
    (open_mpi, "5"),
]


def check_the_platform(machine):
    machine.pilotage("--version")
    machine.assert_in_force(machine.run(machine.python, "facts.py"))
    machine.run(machine.mpi_compiler, "configs/examples/allreduce.c", "-o", "allreduce", OMPI_CC="gcc")
    assert machine.mpi_library in machine.run("ldd", "allreduce")


def check_the_first_command(machine):
    printed = machine.pilotage("run", "configs/examples/tasks.txt").splitlines()
    assert len(printed) == 5
    assert {"primes up to 100000: 9592", "largest prime below 1000000: 999983"} <= set(printed)
    if "sqlite" in machine.facts:  # A database's header names the SQLite that wrote it last.
        [number] = struct.unpack_from(">I", (machine.work / ".pilotage/store.db").read_bytes(), 96)
        assert f"{number // 1000000}.{number // 1000 % 1000}" == machine.facts["sqlite"]
    assert "a trial job ran on" in machine.pilotage("doctor")


def check_gangs(machine):
    assert machine.pilotage("run", "-j", "2", "configs/examples/rendezvous.yaml") == "world 3 sum 3\n"
    check_allreduce(machine.pilotage("run", "-j", "2", "--ranks", "2", "--", "./allreduce"), 2)


def check_an_allocation(machine, cluster):
    jobs = {
        "facts": {"run": f"{ON_BOTH_NODES}; $PYTHON facts.py > $SLURMD_NODENAME.json", "array": "1-2"},
        "mpi": {"run": ["./allreduce"], "ranks": 2, "stdout": "ranks.txt", "after": ["facts"]},
    }
    (machine.work / "flow.yaml").write_text(json.dumps({"jobs": jobs}))
    script = machine.checkout / "bin/pilotage.sbatch"
    env = {"SLURM_CONF": str(cluster.conf), "PYTHON": str(machine.python)}
    job_id = machine.run("sbatch", "--parsable", "--nodes=2", script, "flow.yaml", **env).strip()
    exit_code, said = cluster.wait(job_id).exit_code, (machine.work / f"pilotage-{job_id}.out").read_text()
    assert exit_code == 0 and not FAULT.search(said), said
    for node in cluster.cpus:
        machine.assert_in_force((machine.work / f"{node}.json").read_text())
    ranks = check_allreduce((machine.work / "ranks.txt").read_text(), 2)
    assert {rank["pilot"] for rank in ranks} == set(cluster.cpus)


def check_everything(machine, platform, version):
    platform(machine, version)
    # Started only now, so that its daemons inherit the platform.
    with running_cluster(cpus=(1, 1), version=machine.slurm_version) as cluster:
        machine.env["SLURM_CONF"] = str(cluster.conf)
        check_the_platform(machine)
        check_the_first_command(machine)
        check_gangs(machine)
        check_an_allocation(machine, cluster)
        assert_nothing_is_left(machine.work)


@pytest.mark.parametrize(("platform", "version"), PLATFORMS)
@pytest.mark.usefixtures("slurm_is_installed")
def test_the_main_jobs_run(platform, version):
    # Not under pytest's folder, which an ordinary user cannot enter.
    with tempfile.TemporaryDirectory(prefix="platform-") as folder:
        os.chmod(folder, 0o755)
        # A seccomp filter and a mount namespace belong to one thread and what it starts, and end with them.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(check_everything, Machine(Path(folder)), platform, version).result()
