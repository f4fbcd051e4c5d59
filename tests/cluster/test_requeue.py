"""A job that Slurm requeues keeps its ID, and finds the claim that its own earlier run left."""

import shlex

from commands import PATIENCE
from pilotage.backends.slurm.queries import was_requeued
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import read_claim
from sites import GATED
from waiting import wait_until

RUN = shlex.join(["pilotage", "run", "--pilot-timeout", "5s", "--array", "1-1", "--", "sh", "-c", GATED])
# As on another node, the matcher of a pid namespace cannot be seen from outside. It dies with the shell.
SCRIPT = f"""
[ -z "$SLURM_RESTART_COUNT" ] || exec {RUN}
unshare --pid --fork --mount-proc sh -c {shlex.quote(f"{RUN} & until [ -e crash ]; do sleep 0.1; done")}
touch crashed
sleep 600
"""


def test_a_requeued_run_retakes_its_folder(site, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    job = site.sbatch(SCRIPT, "--requeue")
    site.wait_until_up(1)
    site.write("crash", "")
    site.wait_for_file("crashed")
    assert read_claim(StateFolder(site.state)).alive is None and not was_requeued(job, 0)

    site.cluster.run("scontrol", "requeue", job)
    wait_until(lambda: site.cluster.state(job) == "PENDING", PATIENCE)
    assert was_requeued(job, 0) and not was_requeued(job, 1)
    site.release()
    site.cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    site.ended(job, 0)
    assert site.states() == ["Done"]
