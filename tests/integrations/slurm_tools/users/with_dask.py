"""Computes on two Dask workers, each in a job, and saves what it found."""

import json
import os
from pathlib import Path

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    loopback = {"scheduler_options": {"dashboard_address": "127.0.0.1:0"}, "interface": "lo"}
    with (
        SLURMCluster(cores=1, memory="1GB", nanny=False, log_directory="logs", **loopback) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        found = {
            "sum": client.submit(sum, client.map(abs, range(-10, 0))).result(),
            "submitted": sorted(job.job_id for job in cluster.workers.values()),
            "seen": sorted(client.run(os.getenv, "SLURM_JOB_ID").values()),
        }
    Path("found.json").write_text(json.dumps(found))
