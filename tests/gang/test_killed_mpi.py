"""However an MPI job is ended, it leaves nothing in /dev/shm."""

import os
import re
import signal
from pathlib import Path

import pytest

from gang_rig import OPENMPI_5, fleet
from pilotage.ce.processes import tree
from waiting import wait_until

OWN_MPIEXEC = {
    "mpich": ["mpiexec.mpich"],
    "openmpi": [
        "mpiexec.openmpi",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ],
    "openmpi5": [OPENMPI_5 / "bin/mpiexec", "--oversubscribe", "--mca", "btl", "self,sm"],
}


def segments_of(pilot):
    maps = b"".join(tree.read_proc(pid, "maps") for pid in tree.with_descendants([pilot.pid]))
    return {
        Path(os.fsdecode(path)) for path in re.findall(rb" (/dev/shm/\S*(?:_segment|shar_tmp)\S+)\n", maps)
    }


def top_folders(paths):
    return {Path(*path.parts[:4]) for path in paths}


@pytest.mark.parametrize(
    ("mpi", "launch", "ending"),
    [
        ("mpich", "ranks", "cancel"),
        ("mpich", "own", "processes killed"),
        ("openmpi", "ranks", "processes killed"),
        ("openmpi", "own", "worker killed"),
        ("openmpi5", "ranks", "worker killed"),
        ("openmpi5", "own", "pilot killed"),
    ],
)
def test_its_segments_go(pilotage, built, mpi, launch, ending):
    scratch = pilotage.folder / "scratch"
    pilotage.env |= {"PILOTAGE_CONFIG_SCRATCH": str(scratch), "STALL": "1"}
    pilotage.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    _, (pilot,) = fleet(pilotage, 2)
    start = ["--ranks", 2, "--"] if launch == "ranks" else ["--", *OWN_MPIEXEC[mpi], "-n", 2]
    pilotage.submit("--at-most-once", "--mem", "1G", *start, built / f"misbehave.{mpi}", "hang")

    def recorded():
        records = [path.read_text() for path in scratch.glob("*/private/shared-memory")]
        return {Path("/dev/shm", name) for text in records for name in text.split()[1::2]}

    wait_until(lambda: len(segments_of(pilot)) >= (1 if mpi == "mpich" else 2), 120, "the segments")
    files = top_folders(segments_of(pilot))
    if ending != "cancel":
        wait_until(lambda: files <= recorded(), 60, "the segments to be recorded")
    everything = tree.with_descendants([pilot.pid])
    jobs = [pid for pid in everything if b"PILOTAGE_JOB_ID=" in tree.read_proc(pid, "environ")]
    if ending == "cancel":
        pilotage("cancel", 1)
    else:
        workers = {int(tree.field(tree.read_proc(pid, "status"), b"PPid")) for pid in jobs} - {*jobs}
        victims = {"processes killed": jobs, "worker killed": workers, "pilot killed": everything}[ending]
        tree.send(victims, signal.SIGSTOP)
        tree.send(victims, signal.SIGKILL)
    if ending == "pilot killed":
        pilotage.start_pilot()
    wait_until(lambda: not any(path.exists() for path in files), 60, f"{files} to go")


def test_files_that_are_not_the_jobs_own_segments_stay(pilotage):
    token = os.urandom(8).hex()
    own, kept, anothers = (Path("/dev/shm", name + token) for name in ("sm_segment.", "dataset", "psm2_shm."))
    line = f"exec 3>{own} 4>{kept} 5<{anothers}; touch up; exec sleep 600"
    try:
        anothers.touch()
        fleet(pilotage, 1)
        pilotage.submit("--", "bash", "-c", line)
        pilotage.wait_for_file("up")
        pilotage("cancel", 1)
        wait_until(lambda: pilotage.job(1)["attempts"][0]["ended_at"], 60)
        assert [path.exists() for path in (own, kept, anothers)] == [False, True, True]
    finally:
        for path in (own, kept, anothers):
            path.unlink(missing_ok=True)
