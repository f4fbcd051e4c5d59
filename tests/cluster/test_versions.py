"""What differs between Slurm's versions and sites, on each version. Nodes have 2 cores of 2 threads."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from commands import COMMAND
from histories import histories
from sites import GATED, Site
from slurm_cluster import VERSIONS, running_cluster
from waiting import wait_until

BIN = Path(__file__).resolve().parents[2] / "bin"
# Only the backfill scheduler starts heterogeneous jobs.
CONF = "SelectTypeParameters=CR_Core\nSchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1"


@pytest.fixture(scope="module", params=VERSIONS)
def cluster(request, slurm_is_installed):
    with running_cluster(["2x2"] * 3, request.param, CONF) as cluster:
        assert cluster.version == request.param
        yield cluster


@pytest.fixture
def site(tmp_path, cluster):
    cluster.reset()
    with Site(tmp_path, cluster) as site:
        yield site


def pilots_of(site, options, count):
    """The pilots of a run in such an allocation, once `count` have joined."""
    job = site.sbatch_run(options, "--", "sh", "-c", GATED)
    site.wait_until_up(1)
    wait_until(lambda: len(site.pilots()) == count, 60, f"{count} pilots")
    pilots = site.pilots()
    site.release()
    site.ended(job, 0)
    return pilots


@pytest.mark.parametrize(("options", "most"), [("-N3 --gpus=5", 5), ("-N2 -n3 --gpus-per-task=1", 3)])
def test_nodes_with_uneven_gpus_each_get_a_pilot(site, options, most):
    gpus = [offer["gpus"] for offer in pilots_of(site, options, int(options[2]))]
    # Slurm 22.05 gives no step on one node more GPUs than the job's first node has.
    assert sum(gpus) == most or (site.cluster.version == "22.05" and "per-task" in options and gpus == [1, 1])


@pytest.mark.parametrize(
    ("options", "cpus"), [("--exclusive --hint=nomultithread", 2), ("--threads-per-core=1", 1)]
)
def test_a_pilot_offers_only_the_threads_that_were_asked_for(site, options, cpus):
    cores = {path.read_text() for path in Path("/sys/devices/system/cpu").glob("*/*/thread_siblings_list")}
    [offer] = pilots_of(site, f"{options} --mem-per-cpu=100", 1)
    assert (offer["cpus"], offer["mem"]) == (min(cpus, len(cores)), cpus * 100 << 20)


def test_every_component_of_a_heterogeneous_job_gets_pilots_and_new_ones(site):
    options = "-c2 --mem-per-cpu=300 : -N2 -c2 -n4 --mem-per-cpu=50 --gres=gpu:1"
    own_step = 'srun --het-group "$PILOTAGE_HET_GROUP" -w "$SLURMD_NODENAME" true'
    work = ("--cpus", 2, "--array", "1-5", "--", "sh", "-c", f"{own_step} || exit; {GATED}")
    job = site.sbatch_run(options, "--pilot-timeout", "1h", *work)
    site.wait_until_up(5)
    offers = [(pilot["cpus"], pilot["mem"] >> 20, pilot["gpus"]) for pilot in site.pilots()]
    assert sorted(offers) == [(2, 600, 0), (4, 200, 1), (4, 200, 1)]

    steps = site.cluster.run("scontrol", "--oneliner", "show", "step")
    os.kill(int(re.search(r"Nodes=2 .* Name=pilotage.*SrunHost:Pid=\S+:(\d+)", steps)[1]), signal.SIGKILL)
    site.wait_until_up(4)
    site.release()
    site.ended(job, 0)
    assert sorted(histories(site)) == [["lost", "succeeded"]] * 4 + [["succeeded"]]


def test_pilots_are_found_and_stopped_where_a_job_manages_its_own_steps(tmp_path, slurm_is_installed):
    conf = "SlurmctldParameters=enable_stepmgr\nPrologFlags=contain"
    with running_cluster([1], "24.11", conf) as cluster, Site(tmp_path, cluster) as site:
        site.start_matcher()
        job = site.sbatch("exec pilotage pilot --every-node")
        site.submit("--", "sh", "-c", GATED)
        site.wait_until_up(1)
        cluster.scancel(job, "--full", "--signal=TERM")
        site.ended(job, 143)
        assert histories(site) == [["interrupted"]]


@pytest.mark.parametrize("cluster", ["24.11"], indirect=True)
def test_one_jobs_memory_is_not_to_end_the_pilots_step(site):
    script = f"echo batch $SLURM_OOM_KILL_STEP; exec pilotage run -- sh -c '{GATED}'"
    job = site.sbatch(script, "--oom-kill-step=1")
    site.wait_until_up(1)
    [pid] = site.live_pilots().values()
    # The node's slurmstepd sets this from what it was told.
    assert b"SLURM_OOM_KILL_STEP=0" in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    site.release()
    assert "batch 1" in site.ended(job, 0).output


@pytest.mark.parametrize(
    ("cluster", "script"),
    [("22.05", "pilotage.sbatch"), ("24.11", "until-done.sbatch")],
    indirect=["cluster"],
)
def test_the_batch_scripts_need_no_exported_environment(site, script):
    site.env["SBATCH_EXPORT"] = "NONE"
    site.program("pilotage", f'exec {shlex.join(COMMAND)} "$1" --host 127.0.0.1 "${{@:2}}"')
    command = ["--", "sh", "-c", "export MINE=kept; srun printenv MINE"]
    job = site.sbatch(Path(shutil.copy(BIN / script, site.folder / "bin")), "-N2", arguments=command)
    assert "kept" in site.ended(job, 0).output
