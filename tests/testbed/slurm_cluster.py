"""A real, private Slurm cluster on this machine."""

import contextlib
import functools
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from waiting import wait_until

SCRIPT = Path(__file__).with_name("slurm-cluster")
NEW_SLURM = Path(__file__).resolve().parents[2] / "build/new-slurm"
VERSIONS = ("22.05", "24.11")
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}


@dataclass(frozen=True)
class EndedJob:
    state: str
    exit_code: int  # 128 + N after signal N.
    output: str  # The batch script's stdout and stderr.


class SlurmCluster:
    """Nodes n1, n2, ... with the given CPUs, and 8000 MB and two fake GPUs each. KillWait is 5 s.

    CPUs such as "4x2" are 4 cores of 2 threads. `conf` is more lines of slurm.conf.
    `accounting` makes sacct work.
    """

    def __init__(self, folder, cpus, version, conf, accounting):
        self.folder, self._version = folder, version
        self._setup = {"SLURM_EXTRA_CONF": conf, "SLURM_ACCOUNTING": "1" if accounting else ""}
        self.cpus = {f"n{number}": count for number, count in enumerate(cpus, 1)}
        self.conf = folder / "slurm.conf"

    @property
    def path(self):
        """The present PATH, with this cluster's Slurm first."""
        return path_to(self._version)

    @property
    def env(self):
        """The present environment, pointed at this cluster."""
        return {**os.environ, "SLURM_CONF": str(self.conf), "PATH": self.path}

    @property
    def version(self):
        """Such as "24.11"."""
        return re.search(r"\d+\.\d+", self.run("sinfo", "--version"))[0]

    def run(self, *argv, input=None, cwd=None, env=None):
        """The stdout of a Slurm command, which must succeed. `env` adds variables."""
        done = subprocess.run(
            argv,
            input=input or "",
            cwd=cwd,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, f"{argv} exited {done.returncode}:\n{done.stderr}"
        return done.stdout

    def sbatch(self, script, *options, cwd=None, env=None, arguments=()):
        """Submit `script`, which is lines of bash or the Path of a batch script, and return its job ID."""
        argv = ["sbatch", "--parsable", f"--output={self.folder}/job-%j.out", "--open-mode=append", *options]
        if isinstance(script, Path):
            return self.run(*argv, script, *arguments, cwd=cwd or self.folder, env=env).strip()
        return self.run(*argv, input=f"#!/bin/bash\n{script}\n", cwd=cwd or self.folder, env=env).strip()

    def state(self, job_id):
        listing = self.run("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%T")
        return listing.partition("\n")[0]  # A heterogeneous job has a line for each component.

    def output(self, job_id):
        """What the batch script has written so far."""
        path = self.folder / f"job-{job_id}.out"
        return path.read_text(errors="replace") if path.exists() else ""

    def wait_running(self, job_id):
        wait_until(lambda: self.state(job_id) == "RUNNING", 60, f"Slurm job {job_id} to start")

    def wait(self, job_id, timeout=120):
        """Wait for a job to end, and say how it did."""
        try:
            wait_until(lambda: self.state(job_id) in ENDED, timeout, f"Slurm job {job_id} to end")
        except AssertionError as error:
            error.add_note(f"It is {self.state(job_id)}, and wrote:\n{self.output(job_id)}")
            raise
        code, signal = re.search(
            r" ExitCode=(\d+):(\d+)", self.run("scontrol", "show", "job", job_id)
        ).groups()
        return EndedJob(
            self.state(job_id), 128 + int(signal) if int(signal) else int(code), self.output(job_id)
        )

    def scancel(self, job_id, *options):
        self.run("scancel", *options, job_id)

    def node_states(self):
        """Such as {"n1": "idle", "n2": "drained"}."""
        return dict(
            line.split() for line in self.run("sinfo", "--noheader", "--Node", "-o", "%N %T").splitlines()
        )

    def start(self):
        sizes = str(len(self.cpus)), ",".join(map(str, self.cpus.values()))
        self.run(SCRIPT, "up", self.folder, *sizes, env=self._setup)

    def reset(self):
        """Start afresh if a test left a job, or a node that is not idle."""
        if set(self.node_states().values()) != {"idle"} or self.run("squeue", "--noheader"):
            self.start()
            for output in self.folder.glob("job-*.out"):  # Job IDs begin again at 1.
                output.unlink()


def path_to(version):
    """A PATH on which that Slurm is first. 24.11 is installed in the checkout when it is first needed."""
    folders = os.environ["PATH"].split(":")
    system = [folder for folder in folders if not Path(folder, "../.new-slurm").exists()]
    if version == "22.05":
        return ":".join(system)
    if version is None or system != folders:
        return os.environ["PATH"]
    return ":".join([_new_slurm(), *folders])


@functools.cache
def _new_slurm():
    subprocess.run([SCRIPT.with_name("new-slurm"), NEW_SLURM], check=True, stdout=subprocess.DEVNULL)
    return f"{NEW_SLURM}/bin"


@contextlib.contextmanager
def running_cluster(cpus, version=None, conf="", accounting=False):
    """`version` is one of VERSIONS, or None for the Slurm on PATH."""
    # Not under pytest's folder: the paths of the daemons' sockets must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        cluster = SlurmCluster(Path(folder), cpus, version, conf, accounting)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.run(SCRIPT, "down", folder)
